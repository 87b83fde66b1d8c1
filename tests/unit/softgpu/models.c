/* The GPUs that the software device can stand for. */
#include <cuda_occupancy.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/unit/softgpu/support.h"

#define ATTRIBUTE(name) attribute(CU_DEVICE_ATTRIBUTE_##name)

static int attribute(CUdevice_attribute which)
{
    int value;
    OK(cuDeviceGetAttribute(&value, which, 0));
    return value;
}

static void start_as(const char *model)
{
    setenv("VGPU_SOFT_MODEL", model, 1);
    start("inline");
}

/* In the order in which deviceQuery prints them. */
static void expect_published(const char *expected)
{
    char name[64], found[256];
    size_t bytes, free_bytes, total;
    OK(cuDeviceGetName(name, sizeof name, 0));
    OK(cuDeviceTotalMem(&bytes, 0));
    OK(cuMemGetInfo(&free_bytes, &total));
    cr_expect(total == bytes && free_bytes == bytes);
    snprintf(found, sizeof found, "%s, %d.%d, %zu MiB, %d SMs, %d bits, L2 %d, shared %d, %d x %d",
             name, ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR), ATTRIBUTE(COMPUTE_CAPABILITY_MINOR),
             bytes >> 20, ATTRIBUTE(MULTIPROCESSOR_COUNT), ATTRIBUTE(GLOBAL_MEMORY_BUS_WIDTH),
             ATTRIBUTE(L2_CACHE_SIZE), ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
             ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR), ATTRIBUTE(MAX_BLOCKS_PER_MULTIPROCESSOR));
    cr_expect_str_eq(found, expected);
}

static cudaOccDeviceProp properties(void)
{
    return (cudaOccDeviceProp){ATTRIBUTE(COMPUTE_CAPABILITY_MAJOR),
                               ATTRIBUTE(COMPUTE_CAPABILITY_MINOR),
                               ATTRIBUTE(MAX_THREADS_PER_BLOCK),
                               ATTRIBUTE(MAX_THREADS_PER_MULTIPROCESSOR),
                               ATTRIBUTE(MAX_REGISTERS_PER_BLOCK),
                               ATTRIBUTE(MAX_REGISTERS_PER_MULTIPROCESSOR),
                               ATTRIBUTE(WARP_SIZE),
                               (size_t)ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK),
                               (size_t)ATTRIBUTE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
                               ATTRIBUTE(MULTIPROCESSOR_COUNT),
                               (size_t)ATTRIBUTE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                               (size_t)ATTRIBUTE(RESERVED_SHARED_MEMORY_PER_BLOCK)};
}

/* NVIDIA's calculator knows each architecture's limits by itself. */
static void expect_nvidias_occupancy(void)
{
    CUfunction kernel = driver_kernel("append");
    cudaOccDeviceProp device = properties();
    cudaOccFuncAttributes function = {.maxThreadsPerBlock = 1024,
                                      .shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN,
                                      .maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin,
                                      .numBlockBarriers = 1};
    OK(cuFuncGetAttribute(&function.numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS, kernel));
    int most = (int)device.sharedMemPerBlockOptin, blocks;
    INVALID(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most + 1));
    OK(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most));
    for (uint64_t seed = 1, i = 0; i < 3000; i++) {
        int threads = (int)(next_random(&seed) % 1024 >> i % 4) + 1;
        size_t shared = next_random(&seed) % (device.sharedMemPerBlockOptin + 1) >> i % 7;
        cudaOccDeviceState state = {.carveoutConfig = i % 3 ? -1 : (int)(next_random(&seed) % 101)};
        cudaOccResult wanted = {0};
        OK(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                              state.carveoutConfig));
        OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, shared));
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&wanted, &device, &function, &state, threads,
                                                    shared) ||
            blocks != wanted.activeBlocksPerMultiprocessor)
            cr_assert_fail("%d threads with %zu bytes and a carveout of %d: %d blocks, not %d",
                           threads, shared, state.carveoutConfig, blocks,
                           wanted.activeBlocksPerMultiprocessor);
    }
}

static void expect_groups_of(unsigned count)
{
    CUdevResource all, group;
    OK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuDevSmResourceSplitByCount(&group, &(unsigned){1}, &all, NULL, 0, 1));
    cr_expect_eq((int)all.sm.smCount, ATTRIBUTE(MULTIPROCESSOR_COUNT));
    cr_expect_eq(group.sm.smCount, count);
}

/* What the attributes promise is taken, and no more. */
static void expect_cache_and_domain_limits(void)
{
    CUstream stream = new_stream(0);
    size_t persisting = (size_t)ATTRIBUTE(MAX_PERSISTING_L2_CACHE_SIZE);
    GIVES(cuCtxSetLimit(CU_LIMIT_PERSISTING_L2_CACHE_SIZE, persisting),
          persisting ? CUDA_SUCCESS : CUDA_ERROR_UNSUPPORTED_LIMIT);
    CUstreamAttrValue value = {.accessPolicyWindow.num_bytes =
                                   (size_t)ATTRIBUTE(MAX_ACCESS_POLICY_WINDOW_SIZE)};
    OK(cuStreamSetAttribute(stream, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &value));
    value.accessPolicyWindow.num_bytes++;
    INVALID(cuStreamSetAttribute(stream, CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW, &value));
    value = (CUstreamAttrValue){.memSyncDomainMap.remote =
                                    (unsigned char)(ATTRIBUTE(MEM_SYNC_DOMAIN_COUNT) - 1)};
    OK(cuStreamSetAttribute(stream, CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP, &value));
    value.memSyncDomainMap.remote++;
    INVALID(cuStreamSetAttribute(stream, CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP, &value));
}

#define MODEL(model, least_group, published)                                                       \
    Test(models, model##_is_as_published)                                                          \
    {                                                                                              \
        start_as(#model);                                                                          \
        expect_published(published);                                                               \
        expect_nvidias_occupancy();                                                                \
        expect_groups_of(least_group);                                                             \
        expect_cache_and_domain_limits();                                                          \
    }
MODEL(t4, 2, "Tesla T4, 7.5, 14917 MiB, 40 SMs, 256 bits, L2 4194304, shared 65536, 1024 x 16")
MODEL(a100, 4,
      "NVIDIA A100-SXM4-80GB, 8.0, 81050 MiB, 108 SMs, 5120 bits, L2 41943040, shared 167936, "
      "2048 x 32")
MODEL(l4, 4, "NVIDIA L4, 8.9, 22518 MiB, 58 SMs, 192 bits, L2 50331648, shared 102400, 1536 x 24")
MODEL(h100, 8,
      "NVIDIA H100 80GB HBM3, 9.0, 81079 MiB, 132 SMs, 5120 bits, L2 52428800, shared 233472, "
      "2048 x 32")
MODEL(b200, 8,
      "NVIDIA B200, 10.0, 182631 MiB, 148 SMs, 7680 bits, L2 132644864, shared 233472, 2048 x 32")

Test(models, a_capability_that_is_not_the_models_is_refused)
{
    setenv("VGPU_SOFT_MODEL", "h100", 1);
    setenv("VGPU_SOFT_ARCH", "8.0", 1);
    capture_log();
    INVALID(cuInit(0));
    expect_logged("the h100 has compute capability 9.0");
    setenv("VGPU_SOFT_ARCH", "9.0", 1);
    OK(cuInit(0));
}

/* Each block waits until all have come. */
Test(models, all_blocks_that_occupancy_promises_run_together)
{
    static const char MEET[] =
        PREAMBLE ".entry meet(.param .u64 word, .param .u32 all) {\n"
                 ".reg .u64 a; .reg .u32 n, seen; .reg .pred p;\n"
                 "ld.param.u64 a, [word]; ld.param.u32 n, [all]; red.add.u32 [a], 1;\n"
                 "again: nanosleep.u32 0; ld.volatile.u32 seen, [a]; setp.lt.u32 p, seen, n;\n"
                 "@p bra again; ret; }\n";
    CUmodule module;
    CUfunction meet;
    int each;
    start_as("t4");
    OK(cuModuleLoadData(&module, MEET));
    OK(cuModuleGetFunction(&meet, module, "meet"));
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, meet, 1, 0));
    uint32_t *word = pinned(4), all = (uint32_t)(each * ATTRIBUTE(MULTIPROCESSOR_COUNT));
    void *params[] = {&word, &all};
    GIVES(cuLaunchCooperativeKernel(meet, all + 1, 1, 1, 1, 1, 1, 0, NULL, params),
          CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    OK(cuLaunchCooperativeKernel(meet, all, 1, 1, 1, 1, 1, 0, NULL, params));
    cr_expect_eq(*word, 640);
}
