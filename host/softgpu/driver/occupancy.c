#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/function.h"

enum {
    /* A multiprocessor's registers are in quarters, and a warp takes units from one of them. */
    QUARTERS = 4,
    QUARTER_REGISTERS = 16 * 1024,
    REGISTER_UNIT = 256,
};

static uint32_t least(uint32_t one, uint32_t other)
{
    return one < other ? one : other;
}

uint32_t soft_resident_warps(const struct soft_view *view)
{
    uint32_t registers = soft_attribute(view, CU_FUNC_ATTRIBUTE_NUM_REGS) * PTX_WARP_SIZE;
    return QUARTER_REGISTERS / (uint32_t)ptx_align(registers, REGISTER_UNIT) * QUARTERS;
}

/* The steps in which blocks get shared memory. */
static uint32_t shared_unit(void)
{
    if (!soft_settings.model.setting)
        return 1;
    return soft_settings.model.arch < 80 ? 256 : 128;
}

/* What a multiprocessor sets aside as shared memory: the least size that it offers which meets the
 * function's preference and holds one block. */
static uint32_t carve_out(const struct soft_view *view, uint32_t block_bytes)
{
    static const uint32_t SIZES_KIB[] = {8, 16, 32, 64, 100, 132, 164, 196};
    const struct soft_model *model = &soft_settings.model;
    int percent = (int)soft_attribute(view, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    if (!model->setting || percent == CU_SHAREDMEM_CARVEOUT_DEFAULT)
        return model->shared_bytes;
    uint32_t wanted = model->shared_bytes * (uint32_t)percent / 100;
    for (size_t i = model->arch < 80 ? 2 : 0; i < VGPU_COUNT(SIZES_KIB); i++)
        if (SIZES_KIB[i] * 1024 >= wanted && SIZES_KIB[i] * 1024 >= block_bytes)
            return SIZES_KIB[i] * 1024;
    return model->shared_bytes;
}

/* What a block takes before any dynamic shared memory. */
static uint32_t fixed_shared(const struct soft_view *view)
{
    return view->function->kernel->static_shared + soft_settings.model.reserved_shared;
}

int soft_resident_blocks(const struct soft_view *view, uint32_t threads, size_t dynamic_shared)
{
    const struct soft_model *model = &soft_settings.model;
    if (threads > soft_max_threads(view) || dynamic_shared > soft_max_dynamic_shared(view))
        return 0;
    uint32_t shared = (uint32_t)ptx_align(fixed_shared(view) + dynamic_shared, shared_unit());
    uint32_t warps = least(model->threads / PTX_WARP_SIZE, soft_resident_warps(view));
    uint32_t blocks = least(model->blocks, warps / ((threads + PTX_WARP_SIZE - 1) / PTX_WARP_SIZE));
    return (int)(shared ? least(blocks, carve_out(view, shared) / shared) : blocks);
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
    *grid = best_blocks * (int)soft_settings.model.multiprocessors;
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
    uint32_t each = carve_out(&view, fixed_shared(&view)) / (uint32_t)numBlocks;
    uint32_t room = each / shared_unit() * shared_unit() - fixed_shared(&view);
    *dynamicSmemSize = least(room, soft_max_dynamic_shared(&view));
    return CUDA_SUCCESS;
}
