#include "host/worker/api/virtual.h"

#include "codec/cuda/physical.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/zero_physical.h"
#include "host/worker/quota/hold.h"
#include "host/worker/quota/quota.h"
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

CUresult vgpu_check_on_device(const CUmemLocation *location, CUmemAllocationType type)
{
    bool is_elsewhere = location->type >= CU_MEM_LOCATION_TYPE_HOST &&
                        location->type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT;
    return is_elsewhere || type == CU_MEM_ALLOCATION_TYPE_MANAGED ? CUDA_ERROR_NOT_SUPPORTED
                                                                  : CUDA_SUCCESS;
}

CUresult vgpu_physical_refer_to(struct vgpu_job *job, CUresult result,
                                CUmemGenericAllocationHandle real, struct vgpu_charge *charge)
{
    VGPU_CUDA_TRY(vgpu_handle_charge(job, result, VGPU_PHYSICAL, (void *)(uintptr_t)real, charge));
    struct vgpu_handle *handle = vgpu_handle_of(job, VGPU_PHYSICAL, (void *)(uintptr_t)real);
    if (handle)
        handle->references++;
    return handle ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static struct vgpu_charge *charge_of(struct vgpu_job *job, enum vgpu_kind kind, const void *real)
{
    const struct vgpu_handle *handle = vgpu_handle_of(job, kind, real);
    return handle ? handle->charge : NULL;
}

struct vgpu_charge *vgpu_physical_charge(struct vgpu_job *job, CUmemGenericAllocationHandle real)
{
    return charge_of(job, VGPU_PHYSICAL, (void *)(uintptr_t)real);
}

CUresult vgpu_serve_cuMemCreate(struct vgpu_job *job, CUmemGenericAllocationHandle *handle,
                                size_t size, const CUmemAllocationProp *prop,
                                unsigned long long flags)
{
    if (!handle || !prop)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_charge *charge;
    bool is_on_host = vgpu_is_shareable_on_host(prop);
    if (!is_on_host)
        VGPU_CUDA_TRY(vgpu_check_on_device(&prop->location, prop->type));
    VGPU_CUDA_TRY(
        vgpu_charge_open(job, is_on_host ? VGPU_ON_HOST : prop->location.id, size, &charge));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemCreate(handle, size, prop, flags));
    /* A tile pool can't be mapped to an address. */
    if (result == CUDA_SUCCESS && !(prop->allocFlags.usage & CU_MEM_CREATE_USAGE_TILE_POOL)) {
        result = vgpu_zero_physical(job, &prop->location, *handle, size);
        if (result != CUDA_SUCCESS)
            VGPU_AWAY(job, vgpu_driver.cuMemRelease(*handle));
    }
    return vgpu_physical_refer_to(job, result, *handle, charge);
}

CUresult vgpu_serve_cuMemRetainAllocationHandle(struct vgpu_job *job,
                                                CUmemGenericAllocationHandle *handle, void *addr)
{
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_charge *charge = vgpu_charge_share(vgpu_hold_find(job->session, (uintptr_t)addr));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemRetainAllocationHandle(handle, addr));
    return vgpu_physical_refer_to(job, result, *handle, charge);
}

CUresult vgpu_serve_cuMemMap(struct vgpu_job *job, CUdeviceptr ptr, size_t size, size_t offset,
                             CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    struct vgpu_charge *charge = vgpu_charge_share(vgpu_physical_charge(job, handle));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemMap(ptr, size, offset, handle, flags));
    if (result == CUDA_SUCCESS) {
        vgpu_hold_add(job->session, (struct vgpu_window){ptr, size}, 0, charge);
        vgpu_zero_note_map(job->session, handle);
    }
    vgpu_charge_drop(job->session, charge);
    return result;
}

CUresult vgpu_serve_cuMemUnmap(struct vgpu_job *job, CUdeviceptr ptr, size_t size)
{
    uint64_t serial = job->session->ledger->hold_serial;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemUnmap(ptr, size)));
    vgpu_zero_note_unmap(job);
    vgpu_holds_end(job->session, (struct vgpu_window){ptr, size}, serial);
    return CUDA_SUCCESS;
}

/* An array or a multicast object is taken to keep what it was given for as long as it lasts. */
static void keep(struct vgpu_charge *holder, struct vgpu_charge *held)
{
    if (holder && holder != held)
        vgpu_kept_add(&holder->kept, held);
}

CUresult vgpu_serve_cuMemMapArrayAsync(struct vgpu_job *job, CUarrayMapInfo *mapInfoList,
                                       unsigned int count, CUstream hStream)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemMapArrayAsync(mapInfoList, count, hStream)));
    for (unsigned i = 0; mapInfoList && i < count; i++) {
        const CUarrayMapInfo *info = &mapInfoList[i];
        keep(info->resourceType == CU_RESOURCE_TYPE_ARRAY
                 ? charge_of(job, VGPU_ARRAY, info->resource.array)
                 : charge_of(job, VGPU_MIPMAP, info->resource.mipmap),
             vgpu_physical_charge(job, info->memHandle.memHandle));
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMulticastCreate(struct vgpu_job *job, CUmemGenericAllocationHandle *mcHandle,
                                      const CUmulticastObjectProp *prop)
{
    if (!mcHandle)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(vgpu_charge_open(job, CU_DEVICE_INVALID, 0, &charge));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMulticastCreate(mcHandle, prop));
    return vgpu_physical_refer_to(job, result, *mcHandle, charge);
}

CUresult vgpu_serve_cuMulticastBindMem(struct vgpu_job *job, CUmemGenericAllocationHandle mcHandle,
                                       size_t mcOffset, CUmemGenericAllocationHandle memHandle,
                                       size_t memOffset, size_t size, unsigned long long flags)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMulticastBindMem(mcHandle, mcOffset, memHandle,
                                                                memOffset, size, flags)));
    keep(vgpu_physical_charge(job, mcHandle), vgpu_physical_charge(job, memHandle));
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMulticastBindAddr(struct vgpu_job *job, CUmemGenericAllocationHandle mcHandle,
                                        size_t mcOffset, CUdeviceptr memptr, size_t size,
                                        unsigned long long flags)
{
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuMulticastBindAddr(mcHandle, mcOffset, memptr, size, flags)));
    keep(vgpu_physical_charge(job, mcHandle), vgpu_hold_find(job->session, memptr));
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMulticastBindMem_v2(struct vgpu_job *job,
                                          CUmemGenericAllocationHandle mcHandle, CUdevice dev,
                                          size_t mcOffset, CUmemGenericAllocationHandle memHandle,
                                          size_t memOffset, size_t size, unsigned long long flags)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMulticastBindMem_v2(
                                     mcHandle, dev, mcOffset, memHandle, memOffset, size, flags)));
    keep(vgpu_physical_charge(job, mcHandle), vgpu_physical_charge(job, memHandle));
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMulticastBindAddr_v2(struct vgpu_job *job,
                                           CUmemGenericAllocationHandle mcHandle, CUdevice dev,
                                           size_t mcOffset, CUdeviceptr memptr, size_t size,
                                           unsigned long long flags)
{
    VGPU_CUDA_TRY(VGPU_AWAY(
        job, vgpu_driver.cuMulticastBindAddr_v2(mcHandle, dev, mcOffset, memptr, size, flags)));
    keep(vgpu_physical_charge(job, mcHandle), vgpu_hold_find(job->session, memptr));
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuMemRelease(struct vgpu_job *job, CUmemGenericAllocationHandle handle,
                                 int *gone)
{
    struct vgpu_handle *known = vgpu_handle_find_as(job, VGPU_PHYSICAL, job->parent);
    if (!known || !gone)
        return CUDA_ERROR_INVALID_VALUE;
    *gone = --known->references == 0;
    vgpu_job_doom(job, job->parent, *gone);
    if (*gone)
        vgpu_zero_note_release(job, handle);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemRelease(handle));
    known = vgpu_handle_find_as(job, VGPU_PHYSICAL, job->parent);
    if (known && result != CUDA_SUCCESS)
        known->references++;
    if (*gone)
        vgpu_job_unbind(job, job->parent, result);
    return result;
}
