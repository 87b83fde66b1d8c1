/* Hints and attributes of managed memory. The hints steer where the host keeps its own copy. */
#include "proto/stub_bodies.h"
#include "stub/cuda/memory/twin.h"

static CUmemLocation location_of(CUdevice device)
{
    if (device == CU_DEVICE_CPU)
        return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST};
    return (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device};
}

CUresult vgpu_cuMemAdvise_old(struct vgpu_call *call, CUdeviceptr devPtr, size_t count,
                              CUmem_advise advice, CUdevice device)
{
    bool ignores_device = advice == CU_MEM_ADVISE_SET_READ_MOSTLY ||
                          advice == CU_MEM_ADVISE_UNSET_READ_MOSTLY ||
                          advice == CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION;
    return vgpu_wait_cuMemAdvise(call, devPtr, count, advice,
                                 location_of(ignores_device ? CU_DEVICE_CPU : device));
}

CUresult vgpu_cuMemPrefetchAsync_old(struct vgpu_call *call, CUdeviceptr devPtr, size_t count,
                                     CUdevice dstDevice, CUstream hStream)
{
    return vgpu_wait_cuMemPrefetchAsync(call, devPtr, count, location_of(dstDevice), 0, hStream);
}

static CUresult holds_devices(struct vgpu_call *call, CUmem_range_attribute attribute,
                              CUdeviceptr address, size_t size, bool *holds)
{
    *holds = attribute == CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION ||
             attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY ||
             attribute == CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION;
    if (attribute != CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID &&
        attribute != CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID)
        return CUDA_SUCCESS;
    /* Each id follows its type in the enum. */
    CUmemLocationType type = CU_MEM_LOCATION_TYPE_INVALID;
    VGPU_CUDA_TRY(
        vgpu_wait_cuMemRangeGetAttribute(call, &type, sizeof type, attribute - 1, address, size));
    *holds = type == CU_MEM_LOCATION_TYPE_DEVICE;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemRangeGetAttribute(struct vgpu_call *call, void *data, size_t dataSize,
                                     CUmem_range_attribute attribute, CUdeviceptr devPtr,
                                     size_t count)
{
    bool translates;
    VGPU_CUDA_TRY(holds_devices(call, attribute, devPtr, count, &translates));
    VGPU_CUDA_TRY(vgpu_wait_cuMemRangeGetAttribute(call, data, dataSize, attribute, devPtr, count));
    CUdevice *devices = data;
    for (size_t i = 0; translates && i < dataSize / sizeof *devices; i++) {
        if (devices[i] >= 0)
            devices[i] = vgpu_unpack_device(&call->coder, devices[i]);
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemRangeGetAttributes(struct vgpu_call *call, void **data, size_t *dataSizes,
                                      CUmem_range_attribute *attributes, size_t numAttributes,
                                      CUdeviceptr devPtr, size_t count)
{
    if (!data || !dataSizes || !attributes || !numAttributes)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; i < numAttributes; i++)
        VGPU_CUDA_TRY(
            vgpu_cuMemRangeGetAttribute(call, data[i], dataSizes[i], attributes[i], devPtr, count));
    return CUDA_SUCCESS;
}

/* What the program wrote before a discard must not arrive after it. */

CUresult vgpu_cuMemDiscardBatchAsync(struct vgpu_call *call, CUdeviceptr *dptrs, size_t *sizes,
                                     size_t count, unsigned long long flags, CUstream hStream)
{
    VGPU_CUDA_TRY(vgpu_twin_before_kernel(call));
    return vgpu_wait_cuMemDiscardBatchAsync(call, dptrs, sizes, count, flags, hStream);
}

CUresult vgpu_cuMemDiscardAndPrefetchBatchAsync(struct vgpu_call *call, CUdeviceptr *dptrs,
                                                size_t *sizes, size_t count,
                                                CUmemLocation *prefetchLocs,
                                                size_t *prefetchLocIdxs, size_t numPrefetchLocs,
                                                unsigned long long flags, CUstream hStream)
{
    VGPU_CUDA_TRY(vgpu_twin_before_kernel(call));
    return vgpu_wait_cuMemDiscardAndPrefetchBatchAsync(
        call, dptrs, sizes, count, prefetchLocs, prefetchLocIdxs, numPrefetchLocs, flags, hStream);
}
