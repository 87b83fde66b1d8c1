/* The one occupancy call that can't just be passed on, since it takes a function of the program. */
#include "proto/stub_bodies.h"
#include "stub/cuda/api/device.h"
#include "stub/cuda/core/context_state.h"

/* The search that the driver makes, from the largest block down, with the driver rating each. */
static CUresult search(struct vgpu_call *call, int *grid, int *block, CUfunction function,
                       CUoccupancyB2DSize shared_for, int limit, unsigned flags)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_context_find(call, NULL, &context));
    const int *device = vgpu_process.devices[context->context.device].facts.attributes;
    int warp = device[CU_DEVICE_ATTRIBUTE_WARP_SIZE], most = 0, best = 0;
    CUfunction_attribute threads = CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    VGPU_CUDA_TRY(vgpu_id_is(vgpu_id_of(function), VGPU_KERNEL)
                      ? vgpu_cached_cuKernelGetAttribute(call, &most, threads, (CUkernel)function,
                                                         context->context.device)
                      : vgpu_cached_cuFuncGetAttribute(call, &most, threads, function));
    if (!grid || !block || limit < 0 || warp <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    most = limit ? VGPU_MIN(limit, most) : most;
    *grid = *block = 0;
    for (int size = most; size > 0; size = (size - 1) / warp * warp) {
        int blocks = 0;
        VGPU_CUDA_TRY(vgpu_cached_cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
            call, &blocks, function, size, shared_for(size), flags));
        if (blocks * size > best) {
            best = blocks * size;
            *block = size;
            *grid = blocks * device[CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT];
        }
        if (best >= device[CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR])
            break;
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_cuOccupancyMaxPotentialBlockSizeWithFlags(
    struct vgpu_call *call, int *minGridSize, int *blockSize, CUfunction func,
    CUoccupancyB2DSize blockSizeToDynamicSMemSize, size_t dynamicSMemSize, int blockSizeLimit,
    unsigned int flags)
{
    if (blockSizeToDynamicSMemSize)
        return search(call, minGridSize, blockSize, func, blockSizeToDynamicSMemSize,
                      blockSizeLimit, flags);
    return vgpu_cached_cuOccupancyMaxPotentialBlockSizeWithFlags(
        call, minGridSize, blockSize, func, NULL, dynamicSMemSize, blockSizeLimit, flags);
}

CUresult vgpu_cuOccupancyMaxPotentialBlockSize(struct vgpu_call *call, int *minGridSize,
                                               int *blockSize, CUfunction func,
                                               CUoccupancyB2DSize blockSizeToDynamicSMemSize,
                                               size_t dynamicSMemSize, int blockSizeLimit)
{
    return vgpu_cuOccupancyMaxPotentialBlockSizeWithFlags(
        call, minGridSize, blockSize, func, blockSizeToDynamicSMemSize, dynamicSMemSize,
        blockSizeLimit, CU_OCCUPANCY_DEFAULT);
}
