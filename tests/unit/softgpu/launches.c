/* Every form of launch, and what limits one. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/softgpu/support.h"

TestSuite(launches, .timeout = 120);

TEST_EVERY_MODE(launches, every_form_passes_its_parameters)
{
    CUfunction tally = driver_kernel("tally");
    struct {
        uint32_t *word;
        uint32_t amount;
    } packed = {pinned(4), 1};
    void *params[] = {&packed.word, &packed.amount};
    size_t size = sizeof packed;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER, &packed,
                     CU_LAUNCH_PARAM_END};
    OK(cuLaunchKernel(tally, 2, 3, 1, 5, 3, 3, 0, NULL, NULL, extra));
    GIVES(cuLaunchKernel(tally, 1, 1, 1, 1, 1, 1, 0, NULL, params, extra),
          CUDA_ERROR_INVALID_VALUE);
    GIVES(cuLaunchKernel(tally, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL), CUDA_ERROR_INVALID_VALUE);
    packed.amount = 1000;
    CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    CUlaunchConfig config = {1, 1, 2, 2, 1, 1, 0, NULL, &attribute, 1};
    OK(cuLaunchKernelEx(&config, tally, params, NULL));
    config.gridDimX = 1000;
    GIVES(cuLaunchKernelEx(&config, tally, params, NULL), CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    OK(cuFuncSetBlockShape(tally, 2, 1, 1));
    OK(cuParamSetv(tally, 0, &packed.word, 8));
    OK(cuParamSeti(tally, 8, 10000));
    OK(cuParamSetSize(tally, 12));
    OK(cuLaunchGrid(tally, 2, 2));
    OK(cuCtxSynchronize());
    cr_expect_eq(*packed.word, 84270);
}

TEST_EVERY_MODE(launches, the_largest_parameters_arrive)
{
    static uint32_t rest[32748 / 4] = {[32744 / 4] = 77};
    uint32_t *word = pinned(4);
    size_t offset, size;
    CUfunction largest = driver_kernel("largest");
    OK(cuFuncGetParamInfo(largest, 2, &offset, &size));
    cr_expect(offset == 16 && size == sizeof rest);
    GIVES(cuFuncGetParamInfo(largest, 3, &offset, &size), CUDA_ERROR_INVALID_VALUE);
    OK(cuLaunchKernel(largest, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){"x", &word, rest}, NULL));
    memset(rest, 0, sizeof rest);
    OK(cuCtxSynchronize());
    cr_expect_eq(*word, 77);
}

Test(launches, a_bad_shape_fails_the_launch_itself)
{
    static const unsigned SHAPES[][7] = {
        {0, 1, 1, 1, 1, 1, 0},     {1, 1, 1, 1, 0, 1, 0},         {1U << 31, 1, 1, 1, 1, 1, 0},
        {1, 65536, 1, 1, 1, 1, 0}, {1, 1, 1, 1025, 1, 1, 0},      {1, 1, 1, 1, 1, 65, 0},
        {1, 1, 1, 33, 32, 1, 0},   {1, 1, 1, 65536, 65536, 1, 0}, {1, 1, 1, 1, 1, 1, 49153},
    };
    start("async");
    CUfunction nothing = driver_kernel("nothing");
    for (size_t i = 0; i < VGPU_COUNT(SHAPES); i++) {
        const unsigned *n = SHAPES[i];
        CUresult result =
            cuLaunchKernel(nothing, n[0], n[1], n[2], n[3], n[4], n[5], n[6], NULL, NULL, NULL);
        cr_expect_eq(result, CUDA_ERROR_INVALID_VALUE, "shape %zu", i);
    }
    OK(cuLaunchKernel(nothing, 1, 1, 1, 16, 1, 64, 49152, NULL, NULL, NULL));
    OK(cuFuncSetAttribute(nothing, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 101376));
    GIVES(cuFuncSetAttribute(nothing, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 101377),
          CUDA_ERROR_INVALID_VALUE);
    OK(cuLaunchKernel(nothing, 1, 1, 1, 1, 1, 1, 101376, NULL, NULL, NULL));
    OK(cuCtxSynchronize());
}

static size_t shared_for(int threads)
{
    return 512 * (size_t)threads;
}

Test(launches, occupancy_follows_threads_shared_memory_and_bounds)
{
    setenv("VGPU_SOFT_ARCH", "7.5", 1); /* which has 64 KiB of shared memory */
    start("async");
    CUfunction largest = driver_kernel("largest");
    int blocks, grid, threads;
    size_t room;
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, largest, 100, 0));
    cr_expect_eq(blocks, 8);
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, largest, 100, 15 * 1024 + 1));
    cr_expect_eq(blocks, 3);
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, largest, 129, 0));
    cr_expect_eq(blocks, 0);
    OK(cuOccupancyAvailableDynamicSMemPerBlock(&room, largest, 4, 100));
    cr_expect_eq(room, 15 * 1024);
    OK(cuOccupancyMaxPotentialBlockSize(&grid, &threads, largest, NULL, 0, 0));
    cr_expect(threads == 128 && grid == 32);
    OK(cuOccupancyMaxPotentialBlockSize(&grid, &threads, largest, shared_for, 0, 0));
    cr_expect(threads == 32 && grid == 12);
}

TEST_EVERY_MODE(launches, attributes_are_obeyed_or_refused)
{
    uint32_t *word = pinned(4), digit = 3;
    void *params[] = {&word, &digit};
    CUfunction append = driver_kernel("append");
    CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                   .value.clusterDim = {2, 1, 1}};
    CUlaunchConfig config = {2, 1, 1, 1, 1, 1, 0, NULL, &attribute, 1};
    capture_log();
    GIVES(cuLaunchKernelEx(&config, append, params, NULL), CUDA_ERROR_NOT_SUPPORTED);
    config.gridDimX = 1;
    attribute = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT};
    GIVES(cuLaunchKernelEx(&config, append, params, NULL), CUDA_ERROR_INVALID_HANDLE);
    OK(cuEventCreate(&attribute.value.programmaticEvent.event, CU_EVENT_DISABLE_TIMING));
    OK(cuLaunchKernelEx(&config, append, params, NULL));
    OK(cuEventSynchronize(attribute.value.programmaticEvent.event));
    cr_expect_eq(*word, 3);
}

Test(launches, a_clusters_barrier_is_refused_where_it_would_span_blocks)
{
    CUmodule module;
    CUfunction kernel;
    CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                   .value.clusterDim = {1, 1, 1}};
    CUlaunchConfig config = {2, 1, 1, 64, 1, 1, 0, NULL, &attribute, 1};
    setenv("VGPU_SOFT_MODEL", "h100", 1);
    start("async");
    capture_log();
    OK(cuModuleLoadData(&module, ".version 8.1\n.target sm_90\n.address_size 64\n"
                                 ".entry k() { barrier.cluster.arrive; barrier.cluster.wait; }"));
    OK(cuModuleGetFunction(&kernel, module, "k"));
    OK(cuLaunchKernelEx(&config, kernel, NULL, NULL));
    attribute.value.clusterDim.x = 2;
    GIVES(cuLaunchKernelEx(&config, kernel, NULL, NULL), CUDA_ERROR_NOT_SUPPORTED);
    expect_logged("k has a barrier across the blocks of a cluster");
    OK(cuCtxSynchronize());
}
