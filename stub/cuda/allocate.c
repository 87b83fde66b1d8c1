/* Allocating and freeing device and managed memory. */
#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/context.h"
#include "stub/cuda/memory.h"
#include "stub/cuda/stream.h"

static CUresult add_allocated(struct vgpu_call *call, enum vgpu_memory_kind kind,
                              struct vgpu_window span, CUdeviceptr *out)
{
    CUresult result = vgpu_memory_add(call, &(struct vgpu_place){.kind = kind, .span = span});
    if (result == CUDA_SUCCESS)
        *out = span.base;
    else
        vgpu_wait_cuMemFree(call, span.base);
    return result;
}

CUresult vgpu_cuMemAlloc(struct vgpu_call *call, CUdeviceptr *dptr, size_t bytesize)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuMemAlloc(call, &address, bytesize));
    return add_allocated(call, VGPU_ALLOCATED, (struct vgpu_window){address, bytesize}, dptr);
}

CUresult vgpu_cuMemAllocPitch(struct vgpu_call *call, CUdeviceptr *dptr, size_t *pPitch,
                              size_t WidthInBytes, size_t Height, unsigned int ElementSizeBytes)
{
    if (!dptr || !pPitch)
        return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(
        vgpu_wait_cuMemAllocPitch(call, &address, pPitch, WidthInBytes, Height, ElementSizeBytes));
    return add_allocated(call, VGPU_ALLOCATED, (struct vgpu_window){address, *pPitch * Height},
                         dptr);
}

CUresult vgpu_cuMemFree(struct vgpu_call *call, CUdeviceptr dptr)
{
    struct vgpu_place place = vgpu_memory_locate(dptr, true);
    if (place.context)
        call->host = vgpu_host_of(place.context);
    if (place.kind == VGPU_MANAGED && place.span.base == dptr && !place.owner)
        vgpu_twin_retire(place.twin);
    else if (place.twin)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = vgpu_wait_cuMemFree(call, dptr);
    if (result == CUDA_SUCCESS)
        vgpu_memory_forget(&place);
    else if (place.twin)
        vgpu_twin_reinstate(place.twin);
    return result;
}

CUresult vgpu_cuMemAllocManaged(struct vgpu_call *call, CUdeviceptr *dptr, size_t bytesize,
                                unsigned int flags)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_context_find(call, NULL, &context));
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    if (!vgpu_process.devices[context->context.device]
             .facts.attributes[CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY]) {
        vgpu_log(VGPU_LOG_WARN, "cuMemAllocManaged: the host's device has no managed memory that "
                                "its CPU can use while kernels run");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuMemAllocManaged(call, &address, bytesize, flags));
    return add_allocated(call, VGPU_MANAGED, (struct vgpu_window){address, bytesize}, dptr);
}

static CUresult add_pooled(struct vgpu_call *call, struct vgpu_window span, CUdeviceptr *out)
{
    if (call->host->open_captures)
        call->host->has_graph_memory = true;
    return add_allocated(call, VGPU_POOLED, span, out);
}

CUresult vgpu_cuMemAllocAsync(struct vgpu_call *call, CUdeviceptr *dptr, size_t bytesize,
                              CUstream hStream)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuMemAllocAsync(call, &address, bytesize, hStream));
    return add_pooled(call, (struct vgpu_window){address, bytesize}, dptr);
}

CUresult vgpu_cuMemAllocFromPoolAsync(struct vgpu_call *call, CUdeviceptr *dptr, size_t bytesize,
                                      CUmemoryPool pool, CUstream hStream)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuMemAllocFromPoolAsync(call, &address, bytesize, pool, hStream));
    return add_pooled(call, (struct vgpu_window){address, bytesize}, dptr);
}

CUresult vgpu_cuMemFreeAsync(struct vgpu_call *call, CUdeviceptr dptr, CUstream hStream)
{
    struct vgpu_place place = vgpu_memory_locate(dptr, true);
    /* A captured free only adds a node, and other nodes may still name the memory. */
    bool is_captured = vgpu_stream_is_capturing(call, hStream);
    call->must_wait = place.kind != VGPU_POOLED || place.span.base != dptr ||
                      vgpu_call_host(call)->has_graph_memory;
    VGPU_CUDA_TRY(vgpu_post_cuMemFreeAsync(call, dptr, hStream));
    if (!is_captured)
        vgpu_memory_forget(&place);
    return CUDA_SUCCESS;
}
