#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/function.h"

int soft_resident_blocks(const struct soft_view *view, uint32_t threads, size_t dynamic_shared)
{
    if (threads > soft_max_threads(view) || dynamic_shared > soft_max_dynamic_shared(view))
        return 0;
    size_t shared = view->function->kernel->static_shared + dynamic_shared;
    size_t blocks = SOFT_THREADS_PER_MULTIPROCESSOR / ptx_align(threads, PTX_WARP_SIZE);
    if (shared && blocks > soft_shared_bytes() / shared)
        blocks = soft_shared_bytes() / shared;
    return blocks < SOFT_BLOCKS_PER_MULTIPROCESSOR ? (int)blocks : SOFT_BLOCKS_PER_MULTIPROCESSOR;
}

static CUresult find_view(CUfunction handle, struct soft_view *view)
{
    struct soft_context *context;
    struct soft_function *function;
    SOFT_TRY(soft_context_find(NULL, &context));
    SOFT_TRY(soft_function_or_kernel(handle, context, &function));
    return soft_view_function(function, view);
}

static CUresult count_blocks(int *blocks, CUfunction function, int threads, size_t dynamic_shared,
                             unsigned flags)
{
    struct soft_view view;
    SOFT_TRY(find_view(function, &view));
    SOFT_REQUIRE(blocks && threads > 0 && flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE);
    *blocks = soft_resident_blocks(&view, (uint32_t)threads, dynamic_shared);
    return CUDA_SUCCESS;
}

/* The largest block that keeps the most threads resident. */
static CUresult suggest(int *grid, int *block, CUfunction function, CUoccupancyB2DSize shared_for,
                        size_t dynamic_shared, int limit, unsigned flags)
{
    struct soft_view view;
    SOFT_TRY(find_view(function, &view));
    SOFT_REQUIRE(grid && block && limit >= 0);
    int most = (int)soft_max_threads(&view), best_blocks = 0, best_threads = 0;
    for (int threads = limit && limit < most ? limit : most; threads > 0;
         threads = (threads - 1) / PTX_WARP_SIZE * PTX_WARP_SIZE) {
        if (shared_for) {
            soft_unlock();
            dynamic_shared = shared_for(threads);
            soft_lock();
        }
        int blocks;
        SOFT_TRY(count_blocks(&blocks, function, threads, dynamic_shared, flags));
        if (blocks * threads > best_blocks * best_threads) {
            best_blocks = blocks;
            best_threads = threads;
        }
    }
    *grid = best_blocks * SOFT_MULTIPROCESSORS;
    *block = best_threads;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, CUfunction func, int blockSize,
                                                     size_t dynamicSMemSize)
{
    SOFT_ENTER();
    return count_blocks(numBlocks, func, blockSize, dynamicSMemSize, 0);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, CUfunction func,
                                                              int blockSize, size_t dynamicSMemSize,
                                                              unsigned int flags)
{
    SOFT_ENTER();
    return count_blocks(numBlocks, func, blockSize, dynamicSMemSize, flags);
}

CUresult cuOccupancyMaxPotentialBlockSize(int *minGridSize, int *blockSize, CUfunction func,
                                          CUoccupancyB2DSize blockSizeToDynamicSMemSize,
                                          size_t dynamicSMemSize, int blockSizeLimit)
{
    SOFT_ENTER();
    return suggest(minGridSize, blockSize, func, blockSizeToDynamicSMemSize, dynamicSMemSize,
                   blockSizeLimit, 0);
}

CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int *minGridSize, int *blockSize,
                                                   CUfunction func,
                                                   CUoccupancyB2DSize blockSizeToDynamicSMemSize,
                                                   size_t dynamicSMemSize, int blockSizeLimit,
                                                   unsigned int flags)
{
    SOFT_ENTER();
    return suggest(minGridSize, blockSize, func, blockSizeToDynamicSMemSize, dynamicSMemSize,
                   blockSizeLimit, flags);
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t *dynamicSmemSize, CUfunction func,
                                                 int numBlocks, int blockSize)
{
    SOFT_ENTER();
    struct soft_view view;
    SOFT_TRY(find_view(func, &view));
    SOFT_REQUIRE(dynamicSmemSize && numBlocks > 0 && blockSize > 0);
    SOFT_REQUIRE(numBlocks <= soft_resident_blocks(&view, (uint32_t)blockSize, 0));
    uint32_t room =
        soft_shared_bytes() / (uint32_t)numBlocks - view.function->kernel->static_shared;
    *dynamicSmemSize =
        room < soft_max_dynamic_shared(&view) ? room : soft_max_dynamic_shared(&view);
    return CUDA_SUCCESS;
}
