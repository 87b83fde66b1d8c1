/* Settings of contexts, streams and kernels come back as they were last set, for their own object
 * alone, however often they were asked for before. */
#include <cudaProfiler.h>

#include "tests/cuda/support/add.h"

#define SHARED_LIMIT CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

static size_t limit_of(CUlimit limit)
{
    size_t value;
    CHECK(cuCtxGetLimit(&value, limit));
    return value;
}

static unsigned scheduling(void)
{
    unsigned flags;
    CHECK(cuCtxGetFlags(&flags));
    return flags & CU_CTX_SCHED_MASK;
}

static CUfunc_cache cache_config(void)
{
    CUfunc_cache config;
    CHECK(cuCtxGetCacheConfig(&config));
    return config;
}

static void a_new_context_has_nothing_of_the_last(void)
{
    unsigned long long id, last_id = 0;
    size_t standard = limit_of(CU_LIMIT_MALLOC_HEAP_SIZE);
    for (unsigned flags = CU_CTX_SCHED_SPIN; flags <= CU_CTX_SCHED_YIELD; flags++) {
        CUcontext context;
        CHECK(cuCtxCreate(&context, NULL, flags, gpu.device));
        CHECK(cuCtxGetId(NULL, &id));
        EXPECT(id != last_id, "the id is %llu again", id);
        CHECK(cuCtxGetId(context, &last_id));
        SAME(last_id, id);
        SAME(scheduling(), flags);
        SAME(cache_config(), CU_FUNC_CACHE_PREFER_NONE);
        SAME(limit_of(CU_LIMIT_MALLOC_HEAP_SIZE), standard);
        CHECK(cuCtxSetCacheConfig(CU_FUNC_CACHE_PREFER_L1));
        SAME(cache_config(), CU_FUNC_CACHE_PREFER_L1);
        CHECK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 2 * standard));
        SAME(limit_of(CU_LIMIT_MALLOC_HEAP_SIZE), 2 * standard);
        CHECK(cuCtxSetFlags(CU_CTX_SCHED_BLOCKING_SYNC));
        SAME(scheduling(), CU_CTX_SCHED_BLOCKING_SYNC);
        CHECK(cuCtxDestroy(context));
        SAME(cache_config(), CU_FUNC_CACHE_PREFER_NONE);
    }
}

static void the_primary_contexts_flags_show_both_ways(void)
{
    unsigned flags;
    SAME(scheduling(), CU_CTX_SCHED_AUTO);
    CHECK(cuDevicePrimaryCtxSetFlags(gpu.device, CU_CTX_SCHED_YIELD));
    SAME(scheduling(), CU_CTX_SCHED_YIELD);
    CHECK(cuCtxSetFlags(CU_CTX_SCHED_SPIN));
    CHECK(cuDevicePrimaryCtxGetState(gpu.device, &flags, &(int){0}));
    SAME(flags & CU_CTX_SCHED_MASK, CU_CTX_SCHED_SPIN);
    FAILS(cuDevicePrimaryCtxSetFlags(gpu.device, 1U << 20), CUDA_ERROR_INVALID_VALUE);
}

static void a_reset_restores_the_settings(void)
{
    CHECK(cuCtxSetCacheConfig(CU_FUNC_CACHE_PREFER_SHARED));
    SAME(cache_config(), CU_FUNC_CACHE_PREFER_SHARED);
    CHECK(cuDevicePrimaryCtxReset(gpu.device));
    gpu_start();
    SAME(cache_config(), CU_FUNC_CACHE_PREFER_NONE);
}

static void an_attached_context_goes_with_its_last_user(void)
{
    CUcontext context, found;
    unsigned version;
    CHECK(cuCtxCreate(&context, NULL, 0, gpu.device));
    CHECK(cuCtxAttach(&found, 0));
    SAME(found, context);
    CHECK(cuCtxDetach(context));
    CHECK(cuCtxGetApiVersion(context, &version));
    SAME(version, 3020);
    CUdeviceptr memory = (CUdeviceptr)zeroed_words(1);
    CHECK(cuCtxDetach(context));
    gpu_enter_thread();
    FAILS(cuMemsetD8(memory, 0, 1), CUDA_ERROR_INVALID_VALUE);
}

static void retired_and_idle_settings_check_their_values(void)
{
    CUsharedconfig banks;
    int has_affinity;
    CHECK(cuCtxSetSharedMemConfig(CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE));
    CHECK(cuCtxGetSharedMemConfig(&banks));
    SAME(banks, CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE);
    CHECK(cuFuncSetSharedMemConfig(kernel_named("add"), banks));
    CHECK(cuFuncSetCacheConfig(kernel_named("add"), CU_FUNC_CACHE_PREFER_L1));
    FAILS(cuFuncSetCacheConfig(kernel_named("add"), (CUfunc_cache)99), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuCtxResetPersistingL2Cache());
    CHECK(cuProfilerStart());
    CHECK(cuProfilerStop());
    CHECK(
        cuDeviceGetExecAffinitySupport(&has_affinity, CU_EXEC_AFFINITY_TYPE_SM_COUNT, gpu.device));
    FAILS(cuCtxGetExecAffinity(&(CUexecAffinityParam){0}, CU_EXEC_AFFINITY_TYPE_SM_COUNT),
          has_affinity ? CUDA_SUCCESS : CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY);
}

static int priority_of(CUstream stream)
{
    int priority;
    CHECK(cuStreamGetPriority(stream, &priority));
    return priority;
}

static void a_new_stream_has_nothing_of_the_last(void)
{
    unsigned long long id, last_id = 0;
    for (unsigned round = 0; round < 4; round++) {
        CUstream stream;
        unsigned flags;
        CHECK(cuStreamCreateWithPriority(&stream, round % 2, -(int)(round % 2)));
        CHECK(cuStreamGetFlags(stream, &flags));
        SAME(flags, round % 2);
        SAME(priority_of(stream), -(int)(round % 2));
        CHECK(cuStreamGetId(stream, &id));
        EXPECT(id != last_id, "the id is %llu again", id);
        last_id = id;
        gpu_stream_destroy(stream);
    }
}

static void streams_keep_and_copy_their_attributes(void)
{
    CUstream first = new_stream(0), second = new_stream(0);
    CUstreamAttrValue value = {.syncPolicy = CU_SYNC_POLICY_YIELD};
    SAME(priority_of(first) + priority_of(second), 0);
    CHECK(cuStreamSetAttribute(first, CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY, &value));
    value.priority = -1;
    CHECK(cuStreamSetAttribute(first, CU_STREAM_ATTRIBUTE_PRIORITY, &value));
    SAME(priority_of(first), -1);
    CHECK(cuStreamCopyAttributes(second, first));
    SAME(priority_of(second), -1);
    CHECK(cuStreamGetAttribute(second, CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY, &value));
    SAME(value.syncPolicy, CU_SYNC_POLICY_YIELD);
}

static void a_new_array_has_nothing_of_the_last(void)
{
    for (size_t width = 1; width < 4; width++) {
        CUDA_ARRAY_DESCRIPTOR shape = {width, 2, CU_AD_FORMAT_HALF, 2}, found;
        CUarray array;
        CHECK(cuArrayCreate(&array, &shape));
        CHECK(cuArrayGetDescriptor(&found, array));
        SAME(found.Width, width);
        SAME(found.Format, CU_AD_FORMAT_HALF);
        CHECK(cuArrayDestroy(array));
    }
}

static CUlibrary library_from_a_file(void)
{
    static const char TEXT[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
                               ".visible .entry idle(.param .u8 a, .param .u64 b) { ret; }\n";
    char path[64];
    CUlibrary library;
    FILE *file = tmpfile();
    EXPECT(file && fputs(TEXT, file) >= 0 && fflush(file) == 0, "there is no temporary file");
    /* This names another file in any other process. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    CHECK(cuLibraryLoadFromFile(&library, path, NULL, NULL, 0, NULL, NULL, 0));
    fclose(file);
    return library;
}

static void a_kernels_settings_reach_its_function(void)
{
    CUlibrary library = library_from_a_file();
    CUkernel kernel;
    CUfunction function, by_module;
    CUmodule module;
    unsigned count;
    size_t offset, size;
    CHECK(cuLibraryGetKernelCount(&count, library));
    SAME(count, 1);
    CHECK(cuLibraryGetKernel(&kernel, library, "idle"));
    CHECK(cuKernelGetParamInfo(kernel, 1, &offset, &size));
    SAME(offset * 100 + size, 808);
    CHECK(cuKernelGetFunction(&function, kernel));
    CHECK(cuLibraryGetModule(&module, library));
    CHECK(cuModuleGetFunction(&by_module, module, "idle"));
    SAME(by_module, function);
    CHECK(cuKernelSetCacheConfig(kernel, CU_FUNC_CACHE_PREFER_SHARED, gpu.device));
    void *arguments[] = {&count, &size};
    for (int limit = 2000; limit >= 1000; limit -= 1000) {
        int found;
        CHECK(cuKernelSetAttribute(SHARED_LIMIT, limit, kernel, gpu.device));
        CHECK(cuKernelGetAttribute(&found, SHARED_LIMIT, kernel, gpu.device));
        SAME(found, limit);
        CHECK(cuFuncGetAttribute(&found, SHARED_LIMIT, function));
        SAME(found, limit);
        for (int i = 0; i < 2; i++)
            FAILS(cuLaunchKernel(i ? function : (CUfunction)kernel, 1, 1, 1, 1, 1, 1, 1500, NULL,
                                 arguments, NULL),
                  limit > 1500 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE);
    }
    FAILS(cuLibraryGetUnifiedFunction(&(void *){0}, library, "nonesuch"), CUDA_ERROR_NOT_FOUND);
    gpu_synchronize();
    CHECK(cuLibraryUnload(library));
}

static void occupancy_follows_the_shared_memory_limit(void)
{
    CUmodule module;
    CUfunction function;
    CUfunctionLoadingState state;
    CUmoduleLoadingMode mode;
    unsigned count;
    CHECK(cuModuleGetLoadingMode(&mode));
    EXPECT(mode == CU_MODULE_EAGER_LOADING || mode == CU_MODULE_LAZY_LOADING, "it is %d", mode);
    CHECK(cuModuleLoadFatBinary(&module, kernel_image));
    CHECK(cuModuleGetFunctionCount(&count, module));
    SAME(count, 1);
    CHECK(cuModuleEnumerateFunctions(&function, 1, module));
    CHECK(cuFuncIsLoaded(&state, function));
    CHECK(cuFuncLoad(function));
    CHECK(cuFuncIsLoaded(&state, function));
    SAME(state, CU_FUNCTION_LOADING_STATE_LOADED);
    for (int limit = 1024; limit <= 4096; limit *= 4) {
        int blocks, grid, block;
        size_t room;
        CHECK(cuFuncSetAttribute(function, SHARED_LIMIT, limit));
        CHECK(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, function, 64, 2048, 0));
        SAME(blocks > 0, limit >= 2048);
        CHECK(cuOccupancyAvailableDynamicSMemPerBlock(&room, function, 1, 64));
        SAME(room, limit);
        CHECK(cuOccupancyMaxPotentialBlockSizeWithFlags(&grid, &block, function, NULL, 0, 64, 0));
        SAME(block, 64);
    }
    CHECK(cuModuleUnload(module));
}

static void older_queries_agree_with_the_attributes(void)
{
    int major, minor;
    size_t width;
    CUdevprop properties;
    CHECK(cuDeviceComputeCapability(&major, &minor, gpu.device));
    SAME(major, device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR));
    SAME(minor, device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    CHECK(cuDeviceGetProperties(&properties, gpu.device));
    SAME(properties.maxThreadsDim[2], device_attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z));
    SAME(properties.textureAlign, device_attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT));
    CHECK(cuDeviceGetTexture1DLinearMaxWidth(&width, CU_AD_FORMAT_FLOAT, 1, gpu.device));
    EXPECT(width >= 1 << 27, "a linear texture has at most %zu texels", width);
}

static void links_list_their_atomics(void)
{
    const CUatomicOperation operations[] = {CU_ATOMIC_OPERATION_CAS, CU_ATOMIC_OPERATION_MAX};
    unsigned found[] = {~0U, ~0U};
    int count, is_native;
    CHECK(cuDeviceGetHostAtomicCapabilities(found, operations, 1, gpu.device));
    EXPECT(found[0] != ~0U && found[1] == ~0U, "it wrote %#x and %#x", found[0], found[1]);
    FAILS(cuDeviceGetHostAtomicCapabilities(found, operations, 2, gpu.device),
          CUDA_ERROR_INVALID_VALUE);
    FAILS(cuDeviceGetP2PAtomicCapabilities(found, operations, 1, 0, 0), CUDA_ERROR_INVALID_DEVICE);
    CHECK(cuDeviceGetCount(&count));
    if (count < 2) {
        puts("SKIPPED: it needs two devices");
        return;
    }
    CHECK(
        cuDeviceGetP2PAttribute(&is_native, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, 0, 1));
    CHECK(cuDeviceGetP2PAtomicCapabilities(found, operations, 1, 0, 1));
    EXPECT(!is_native || found[0] & CU_ATOMIC_CAPABILITY_SCALAR_32, "the link has %#x", found[0]);
}

static void an_allocation_keeps_its_synchronous_flag(void)
{
    CUdeviceptr memory = (CUdeviceptr)zeroed_words(1);
    for (unsigned round = 1; round <= 2; round++) {
        unsigned wanted = round % 2, found = 0;
        CHECK(cuPointerSetAttribute(&wanted, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, memory));
        CHECK(cuPointerGetAttribute(&found, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, memory));
        SAME(found, wanted);
    }
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_new_context_has_nothing_of_the_last),
        CASE(the_primary_contexts_flags_show_both_ways),
        CASE(a_reset_restores_the_settings),
        CASE(an_attached_context_goes_with_its_last_user),
        CASE(retired_and_idle_settings_check_their_values),
        CASE(a_new_stream_has_nothing_of_the_last),
        CASE(streams_keep_and_copy_their_attributes),
        CASE(a_new_array_has_nothing_of_the_last),
        CASE(a_kernels_settings_reach_its_function),
        CASE(occupancy_follows_the_shared_memory_limit),
        CASE(older_queries_agree_with_the_attributes),
        CASE(links_list_their_atomics),
        CASE(an_allocation_keeps_its_synchronous_flag),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
