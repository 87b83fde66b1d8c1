/* Start-up, settings, devices and contexts. */
#include <stdlib.h>
#include <string.h>

#include "tests/unit/softgpu/support.h"

TestSuite(contexts, .timeout = 120);

Test(contexts, only_names_and_versions_work_before_init)
{
    int number;
    const char *name;
    void *address;
    CUdriverProcAddressQueryResult status;
    GIVES(cuDeviceGetCount(&number), CUDA_ERROR_NOT_INITIALIZED);
    OK(cuDriverGetVersion(&number));
    cr_expect_eq(number, 13050);
    OK(cuGetErrorName(CUDA_ERROR_NOT_READY, &name));
    cr_expect_str_eq(name, "CUDA_ERROR_NOT_READY");
    GIVES(cuGetErrorString((CUresult)998, &name), CUDA_ERROR_INVALID_VALUE);
    OK(cuGetProcAddress("cuCtxSynchronize", &address, 13000, 0, &status));
    cr_expect_eq(address, (void *)cuCtxSynchronize_v2);
    OK(cuGetProcAddress("cuCtxSynchronize", &address, 12000, 0, &status));
    cr_expect_eq(address, (void *)cuCtxSynchronize);
    OK(cuGetProcAddress("cuLibraryUnload", &address, 11000, 0, &status));
    cr_expect(!address && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
    OK(cuGetProcAddress("cuMemAlloc_v2", &address, 13000, 0, &status));
    cr_expect(!address && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
}

Test(contexts, a_bad_setting_fails_init_and_is_named)
{
    static const char *const BAD[][2] = {
        {"VGPU_SOFT_MODE", "eager"},
        {"VGPU_SOFT_DEVICES", "17"},
        {"VGPU_SOFT_DEVICES", "-1"},
        {"VGPU_SOFT_ARCH", "7.0"},
        {"VGPU_SOFT_ARCH", "8.10"},
        {"VGPU_SOFT_ARCH", "sm_90"},
        {"VGPU_SOFT_MODEL", "h200"},
        {"VGPU_SOFT_FAIL", "cuMemAlloc:0:2"},
        {"VGPU_SOFT_FAIL", "cuNothing:1:2"},
        {"VGPU_SOFT_FAIL", "cuMemAlloc:1:OOPS"},
        {"VGPU_SOFT_FAIL", "cuMemAlloc:1:2,"},
    };
    for (size_t i = 0; i < VGPU_COUNT(BAD); i++) {
        capture_log();
        setenv(BAD[i][0], BAD[i][1], 1);
        check_result(cuInit(0), CUDA_ERROR_INVALID_VALUE, BAD[i][1], __LINE__);
        expect_logged(BAD[i][0]);
        unsetenv(BAD[i][0]);
    }
    OK(cuInit(0));
}

Test(contexts, a_chosen_call_fails_and_does_nothing)
{
    setenv("VGPU_SOFT_FAIL", "cuLaunchKernel:3:CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,cuMemAlloc:1:2",
           1);
    start("inline");
    uint32_t *word = pinned(4);
    CUfunction append = driver_kernel("append");
    for (uint32_t i = 1; i <= 4; i++)
        GIVES(launch_one(append, NULL, word, i),
              i == 3 ? CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES : CUDA_SUCCESS);
    cr_expect_eq(*word, 124);
    CUdeviceptr memory;
    GIVES(cuMemAlloc(&memory, 1), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemAlloc(&memory, 1));
}

Test(contexts, devices_follow_the_settings_and_differ)
{
    setenv("VGPU_SOFT_DEVICES", "3", 1);
    setenv("VGPU_SOFT_ARCH", "12.1", 1);
    OK(cuInit(0));
    int count, major, minor;
    CUdevice device;
    CUuuid uuids[2];
    char bus[16];
    OK(cuDeviceGetCount(&count));
    OK(cuDeviceComputeCapability(&major, &minor, 2));
    cr_expect(count == 3 && major == 12 && minor == 1);
    GIVES(cuDeviceGet(&device, 3), CUDA_ERROR_INVALID_DEVICE);
    OK(cuDeviceGetUuid(&uuids[0], 0));
    OK(cuDeviceGetUuid(&uuids[1], 1));
    cr_expect_neq(memcmp(&uuids[0], &uuids[1], sizeof *uuids), 0);
    OK(cuDeviceGetPCIBusId(bus, sizeof bus, 2));
    OK(cuDeviceGetByPCIBusId(&device, bus));
    cr_expect_eq(device, 2);
    for (int attribute = 1; attribute < CU_DEVICE_ATTRIBUTE_MAX; attribute++)
        OK(cuDeviceGetAttribute(&count, (CUdevice_attribute)attribute, 0));
    GIVES(cuDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_MAX, 0), CUDA_ERROR_INVALID_VALUE);
}

Test(contexts, the_stack_and_destroyed_contexts)
{
    CUcontext first, second, current;
    OK(cuInit(0));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
    GIVES(cuCtxCreate(&first, NULL, CU_CTX_SCHED_SPIN | CU_CTX_SCHED_YIELD, 0),
          CUDA_ERROR_INVALID_VALUE);
    OK(cuCtxCreate(&first, NULL, 0, 0));
    CUfunction nothing = driver_kernel("nothing");
    OK(cuCtxCreate(&second, NULL, 0, 0));
    GIVES(launch_one(nothing, NULL, NULL, 0), CUDA_ERROR_INVALID_HANDLE);
    OK(cuCtxDestroy(first));
    OK(cuCtxPopCurrent(&current));
    cr_expect_eq(current, second);
    GIVES(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    GIVES(cuCtxPushCurrent(first), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuCtxSetCurrent(second));
    OK(cuCtxAttach(&current, 0));
    OK(cuCtxDetach(second));
    OK(cuCtxSynchronize());
    OK(cuCtxDetach(second));
    GIVES(cuCtxPopCurrent(&current), CUDA_ERROR_INVALID_CONTEXT);
}

TEST_EVERY_MODE(contexts, a_reset_frees_all_and_keeps_the_handle)
{
    static uint32_t word;
    CUcontext before, after;
    CUdeviceptr memory;
    CUevent event;
    CUstream stream = new_stream(0);
    CUfunction append = driver_kernel("append");
    unsigned flags;
    int active;
    OK(cuCtxGetCurrent(&before));
    OK(cuMemAlloc(&memory, 8));
    OK(cuEventCreate(&event, 0));
    OK(cuMemHostRegister(&word, sizeof word, 0));
    OK(launch_one(append, stream, &word, 6));
    GIVES(cuCtxDestroy(before), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuDevicePrimaryCtxReset(0));
    OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
    cr_expect(word == 6 && !active);
    GIVES(cuCtxSynchronize(), CUDA_ERROR_CONTEXT_IS_DESTROYED);

    OK(cuDevicePrimaryCtxRetain(&after, 0));
    cr_expect_eq(after, before);
    GIVES(cuMemFree(memory), CUDA_ERROR_INVALID_VALUE);
    GIVES(cuMemHostUnregister(&word), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
    GIVES(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
    GIVES(cuEventQuery(event), CUDA_ERROR_INVALID_HANDLE);
    GIVES(launch_one(append, NULL, &word, 1), CUDA_ERROR_INVALID_HANDLE);
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuDevicePrimaryCtxRelease(0));
    GIVES(cuDevicePrimaryCtxRelease(0), CUDA_ERROR_INVALID_CONTEXT);
}

Test(contexts, settings_are_kept_until_a_reset)
{
    CUcontext context;
    CUfunc_cache cache;
    size_t stack;
    unsigned flags;
    unsigned long long ids[2];
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_YIELD));
    start("async");
    OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 4096));
    GIVES(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 512 * 1024 + 1), CUDA_ERROR_INVALID_VALUE);
    OK(cuCtxSetCacheConfig(CU_FUNC_CACHE_PREFER_L1));
    for (int resets = 0; resets < 2; resets++) {
        OK(cuCtxGetFlags(&flags));
        OK(cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
        OK(cuCtxGetCacheConfig(&cache));
        OK(cuCtxGetId(NULL, &ids[resets]));
        cr_expect_eq(flags, resets ? 0 : CU_CTX_SCHED_YIELD);
        cr_expect_eq(stack, resets ? 1024 : 4096);
        cr_expect_eq(cache, resets ? CU_FUNC_CACHE_PREFER_NONE : CU_FUNC_CACHE_PREFER_L1);
        OK(cuDevicePrimaryCtxReset(0));
        OK(cuDevicePrimaryCtxRetain(&context, 0));
    }
    cr_expect_neq(ids[0], ids[1]);
}
