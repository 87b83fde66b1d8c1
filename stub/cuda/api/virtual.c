/* Virtual memory. Only the driver knows what is mapped, so the stub just keeps the addresses from
 * the program, and copies that name them wait. */
#include "proto/stub_bodies.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/memory/address_map.h"

CUresult vgpu_cuMemAddressReserve(struct vgpu_call *call, CUdeviceptr *ptr, size_t size,
                                  size_t alignment, CUdeviceptr addr, unsigned long long flags)
{
    VGPU_CUDA_TRY(vgpu_wait_cuMemAddressReserve(call, ptr, size, alignment, addr, flags));
    struct vgpu_place place = {.kind = VGPU_POOLED, .span = {*ptr, size}};
    CUresult result = vgpu_memory_add(call, &place);
    if (result == CUDA_SUCCESS)
        vgpu_memory_forget(&place);
    else
        vgpu_wait_cuMemAddressFree(call, *ptr, size);
    return result;
}

CUresult vgpu_cuMemRelease(struct vgpu_call *call, CUmemGenericAllocationHandle handle)
{
    int gone = false;
    VGPU_CUDA_TRY(vgpu_wait_cuMemRelease(call, handle, &gone));
    if (gone)
        vgpu_item_destroy(handle);
    return CUDA_SUCCESS;
}
