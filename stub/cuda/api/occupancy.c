/* The occupancy calls that are not just passed on. */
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
                      ? vgpu_cuKernelGetAttribute(call, &most, threads, (CUkernel)function,
                                                  context->context.device)
                      : vgpu_cuFuncGetAttribute(call, &most, threads, function));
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

/* Libraries try each width of cluster in turn, in a grid of one cluster. Returns that width, and
 * makes `config` the same for all of them; or returns zero. */
static unsigned take_width(struct vgpu_call *call, CUlaunchConfig *config)
{
    unsigned width = config->gridDimX, clusters = 0;
    CUlaunchAttribute *attributes =
        config->attrs ? vgpu_coder_alloc(&call->coder, config->numAttrs, sizeof *attributes) : NULL;
    for (unsigned i = 0; attributes && i < config->numAttrs; i++) {
        attributes[i] = config->attrs[i];
        if (attributes[i].id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            continue;
        if (attributes[i].value.clusterDim.x != width)
            return 0;
        attributes[i].value.clusterDim.x = 0;
        clusters++;
    }
    config->attrs = attributes;
    config->gridDimX = 0;
    return clusters == 1 && width <= VGPU_CLUSTER_WIDTH_MAX ? width : 0;
}

CUresult vgpu_cuOccupancyMaxActiveClusters(struct vgpu_call *call, int *numClusters,
                                           CUfunction func, const CUlaunchConfig *config)
{
    CUlaunchConfig general = config ? *config : (CUlaunchConfig){0};
    unsigned width = numClusters && !vgpu_process.settings.sync ? take_width(call, &general) : 0;
    vgpuClusterOccupancy all;
    if (width && vgpu_cached_vgpuClusterOccupancies(call, func, &general, &all) == CUDA_SUCCESS) {
        if (all.results[width - 1] == CUDA_SUCCESS)
            return VGPU_ANSWER(numClusters, all.counts[width - 1]);
        if (all.results[width - 1] == CUDA_ERROR_INVALID_CLUSTER_SIZE)
            return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    }
    return vgpu_cached_cuOccupancyMaxActiveClusters(call, numClusters, func, config);
}
