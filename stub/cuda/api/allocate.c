/* Allocating and freeing device and managed memory. */
#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/address_map.h"
#include "stub/cuda/memory/deferred_free.h"
#include "stub/cuda/memory/twin_exchange.h"
#include "stub/cuda/multihost/remote_twin.h"
#include "stub/cuda/multihost/transfer.h"

/* Until the host has run a posted free, other processes can't have its memory. So those that are
 * unconfirmed are held to a small part of the device. */
enum {
    POSTED_FREES_PER_DEVICE = 64
};

static CUresult add_allocated(struct vgpu_call *call, struct vgpu_place place, CUdeviceptr *out)
{
    CUresult result = vgpu_memory_add(call, &place);
    if (result == CUDA_SUCCESS)
        *out = place.span.base;
    else
        vgpu_wait_cuMemFree(call, place.span.base);
    return result;
}

CUresult vgpu_cuMemAlloc(struct vgpu_call *call, CUdeviceptr *dptr, size_t bytesize)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuMemAlloc(call, &address, bytesize));
    call->host->bytes_freed = 0;
    return add_allocated(
        call, (struct vgpu_place){.kind = VGPU_ALLOCATED, .span = {address, bytesize}}, dptr);
}

CUresult vgpu_cuMemAllocPitch(struct vgpu_call *call, CUdeviceptr *dptr, size_t *pPitch,
                              size_t WidthInBytes, size_t Height, unsigned int ElementSizeBytes)
{
    if (!dptr || !pPitch)
        return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(
        vgpu_wait_cuMemAllocPitch(call, &address, pPitch, WidthInBytes, Height, ElementSizeBytes));
    return add_allocated(
        call, (struct vgpu_place){.kind = VGPU_ALLOCATED, .span = {address, *pPitch * Height}},
        dptr);
}

/* The driver's free may wait for any context that can reach the memory. */
static bool may_post_free(struct vgpu_call *call, const struct vgpu_place *place, CUdeviceptr dptr)
{
    struct vgpu_host *host = vgpu_call_host(call);
    const struct vgpu_item *context = vgpu_item_find(VGPU_CONTEXT, place->context);
    if (place->kind != VGPU_ALLOCATED || place->span.base != dptr || !context ||
        place->context != call->thread->current || call->thread->in_callback ||
        !vgpu_release_may_be_posted(call) || !vgpu_stream_is_idle(call, CU_STREAM_LEGACY))
        return false;
    uint64_t most = vgpu_process.devices[context->context.device].facts.memory;
    uint64_t before = atomic_fetch_add(&host->bytes_freed, place->span.size);
    return before + place->span.size <= most / POSTED_FREES_PER_DEVICE;
}

static CUresult free_on_host(struct vgpu_call *call, const struct vgpu_place *place,
                             CUdeviceptr dptr)
{
    CUresult result = may_post_free(call, place, dptr) ? vgpu_post_vgpuFreeEarly(call, dptr)
                                                       : CUDA_ERROR_NOT_READY;
    if (result != CUDA_ERROR_NOT_READY)
        return result;
    call->host->bytes_freed = 0;
    return vgpu_wait_cuMemFree(call, dptr);
}

CUresult vgpu_cuMemFree(struct vgpu_call *call, CUdeviceptr dptr)
{
    struct vgpu_place place = vgpu_memory_locate(dptr, true);
    if (place.context)
        call->host = vgpu_host_of(place.context);
    if (place.kind == VGPU_MANAGED && place.span.base == dptr && place.takes_remote_twins)
        vgpu_remote_twins_drop(call, &place);
    vgpu_exchange_flush(call, place.twin);
    if (place.kind == VGPU_MANAGED && place.span.base == dptr && !place.owner)
        vgpu_twin_retire(place.twin);
    else if (place.twin)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = free_on_host(call, &place, dptr);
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
    VGPU_CUDA_TRY(vgpu_twins_prepare_managed(call));
    VGPU_CUDA_TRY(vgpu_wait_cuMemAllocManaged(call, &address, bytesize, flags));
    return add_allocated(
        call, (struct vgpu_place){.kind = VGPU_MANAGED, .span = {address, bytesize}}, dptr);
}

/* Which pool a device uses by default can change, but not within one epoch of the cache. No id is
 * so small. */
static CUresult default_pool(struct vgpu_call *call, CUstream stream, uint64_t *pool)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    uint64_t epoch = vgpu_host_of(context->base.id)->cache.epoch;
    *pool = 1 + epoch * VGPU_DEVICE_MAX + (unsigned)context->context.device;
    return CUDA_SUCCESS;
}

static CUresult allocate_in_order(struct vgpu_call *call, CUdeviceptr *out, size_t size,
                                  CUmemoryPool named, uint64_t pool, CUstream stream)
{
    if (!out)
        return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = vgpu_deferred_frees_take(call, size, pool, stream);
    if (!address && named)
        VGPU_CUDA_TRY(vgpu_wait_cuMemAllocFromPoolAsync(call, &address, size, named, stream));
    else if (!address)
        VGPU_CUDA_TRY(vgpu_wait_cuMemAllocAsync(call, &address, size, stream));
    /* A graph's memory is the graph's to reuse. */
    if (vgpu_stream_is_capturing(call, stream)) {
        call->host->has_graph_memory = true;
        pool = 0;
    }
    struct vgpu_place place = {.kind = VGPU_POOLED, .span = {address, size}, .pool = pool};
    struct vgpu_item *context;
    if (pool && !named && vgpu_stream_context(call, stream, &context) == CUDA_SUCCESS)
        place.pool_device = &vgpu_process.devices[context->context.device];
    return add_allocated(call, place, out);
}

CUresult vgpu_cuMemAllocAsync(struct vgpu_call *call, CUdeviceptr *dptr, size_t bytesize,
                              CUstream hStream)
{
    uint64_t pool;
    VGPU_CUDA_TRY(default_pool(call, hStream, &pool));
    return allocate_in_order(call, dptr, bytesize, NULL, pool, hStream);
}

CUresult vgpu_cuMemAllocFromPoolAsync(struct vgpu_call *call, CUdeviceptr *dptr, size_t bytesize,
                                      CUmemoryPool pool, CUstream hStream)
{
    if (!vgpu_item_find(VGPU_POOL, vgpu_id_of(pool)))
        return vgpu_handle_error(VGPU_POOL);
    return allocate_in_order(call, dptr, bytesize, pool, vgpu_id_of(pool), hStream);
}

static CUresult free_in_order(struct vgpu_call *call, struct vgpu_place place, CUdeviceptr dptr,
                              CUstream hStream)
{
    bool is_plain = place.pool && place.span.base == dptr;
    /* A captured free only adds a node, and other nodes may still name the memory. */
    bool is_captured = vgpu_stream_is_capturing(call, hStream);
    if (!is_plain || !vgpu_deferred_frees_hold(call, place.span, place.pool, hStream))
        VGPU_CUDA_TRY(
            vgpu_post_cuMemFreeAsync(call, dptr, hStream, VGPU_SEND(.must_wait = !is_plain)));
    if (!is_captured)
        vgpu_memory_forget(&place);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemFreeAsync(struct vgpu_call *call, CUdeviceptr dptr, CUstream hStream)
{
    struct vgpu_operand memory = {.place = vgpu_memory_locate(dptr, true)};
    if (!vgpu_has_several_hosts() || vgpu_place_is_hosted(&memory.place))
        return free_in_order(call, memory.place, dptr, hStream);
    struct vgpu_redirect redirect;
    CUresult result = vgpu_redirect_begin(call, &redirect, &memory, NULL, &hStream);
    return vgpu_redirect_end(call, &redirect,
                             result ? result : free_in_order(call, memory.place, dptr, hStream));
}
