#include "host/worker/virtual.h"

#include "host/worker/handles.h"
#include "host/worker/memory.h"
#include "proto/worker_bodies.h"

CUresult vgpu_serve_cuMemAddressReserve(struct vgpu_job *job, CUdeviceptr *ptr, size_t size,
                                        size_t alignment, CUdeviceptr addr,
                                        unsigned long long flags)
{
    if (!ptr || !size)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuMemAddressReserve(ptr, size, alignment, addr, flags)));
    return vgpu_memory_track(
        job->session, (struct vgpu_allocation){.range.span = {*ptr, size}, .kind = VGPU_RESERVED});
}

CUresult vgpu_serve_cuMemAddressFree(struct vgpu_job *job, CUdeviceptr ptr, size_t size)
{
    if (vgpu_memory_find_twin(job->session, ptr, 1))
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_allocation going = vgpu_memory_begin_free(job->session, ptr);
    return vgpu_memory_end_free(job->session, &going,
                                VGPU_AWAY(job, vgpu_driver.cuMemAddressFree(ptr, size)));
}

CUresult vgpu_physical_refer_to(struct vgpu_job *job, CUmemGenericAllocationHandle real,
                                size_t charge)
{
    struct vgpu_handle *handle = vgpu_handle_find(
        job, vgpu_pack_handle(&job->coder, VGPU_PHYSICAL, (void *)(uintptr_t)real));
    if (!handle)
        return CUDA_ERROR_OUT_OF_MEMORY;
    handle->references++;
    handle->charge += charge;
    vgpu_ledger_charge(&job->session->ledger, VGPU_DEVICE_MEMORY, charge);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMemCreate(struct vgpu_job *job, CUmemGenericAllocationHandle *handle,
                                size_t size, const CUmemAllocationProp *prop,
                                unsigned long long flags)
{
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemCreate(handle, size, prop, flags)));
    return vgpu_physical_refer_to(job, *handle, size);
}

CUresult vgpu_serve_cuMulticastCreate(struct vgpu_job *job, CUmemGenericAllocationHandle *mcHandle,
                                      const CUmulticastObjectProp *prop)
{
    if (!mcHandle)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMulticastCreate(mcHandle, prop)));
    return vgpu_physical_refer_to(job, *mcHandle, 0);
}

CUresult vgpu_serve_cuMemRetainAllocationHandle(struct vgpu_job *job,
                                                CUmemGenericAllocationHandle *handle, void *addr)
{
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemRetainAllocationHandle(handle, addr)));
    return vgpu_physical_refer_to(job, *handle, 0);
}

CUresult vgpu_serve_cuMemRelease(struct vgpu_job *job, CUmemGenericAllocationHandle handle,
                                 int *gone)
{
    struct vgpu_handle *known = vgpu_handle_find(job, job->parent);
    if (!known || !gone)
        return CUDA_ERROR_INVALID_VALUE;
    *gone = --known->references == 0;
    vgpu_job_doom(job, job->parent, *gone);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemRelease(handle));
    known = vgpu_handle_find(job, job->parent);
    if (known && result != CUDA_SUCCESS)
        known->references++;
    if (*gone)
        vgpu_job_unbind(job, job->parent, result);
    return result;
}
