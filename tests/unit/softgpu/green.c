/* Green contexts. */
#include "tests/unit/softgpu/support.h"

TestSuite(green, .timeout = 120);

static CUgreenCtx half_of_the_device(void)
{
    CUdevResource whole, groups[3], rest;
    CUdevResourceDesc descriptor;
    CUgreenCtx green;
    unsigned count = 3;
    OK(cuDeviceGetDevResource(0, &whole, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuDevSmResourceSplitByCount(groups, &count, &whole, &rest, 0, 1));
    cr_expect(count == 2 && groups[1].sm.smCount == 2 && rest.sm.smCount == 0);
    GIVES(cuDevSmResourceSplitByCount(NULL, &count, groups, NULL, 0, 1),
          CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION);
    OK(cuDevResourceGenerateDesc(&descriptor, groups, 1));
    INVALID(cuGreenCtxCreate(&green, descriptor, 0, 0));
    OK(cuGreenCtxCreate(&green, descriptor, 0, CU_GREEN_CTX_DEFAULT_STREAM));
    return green;
}

TEST_QUEUED(green, has_its_own_streams_and_the_primary_contexts_memory)
{
    uint32_t *gate = pinned(4);
    CUfunction append = driver_kernel("append");
    CUgreenCtx green = half_of_the_device(), seen;
    CUevent event = new_event();
    CUstream stream, held = new_stream(CU_STREAM_NON_BLOCKING);
    CUcontext context;
    CUdevResource resource;
    OK(cuStreamWaitValue32(held, (uintptr_t)gate, 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(cuEventRecord(event, held));
    OK(cuCtxFromGreenCtx(&context, green));
    OK(cuCtxPushCurrent(context));
    OK(cuCtxGetDevResource(context, &resource, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuStreamGetGreenCtx(NULL, &seen));
    cr_expect(resource.sm.smCount == 2 && seen == green);
    CUdeviceptr memory = device_memory(4);
    OK(cuMemsetD32(memory, 1, 1));
    OK(cuCtxSynchronize());
    OK(cuCtxPopCurrent(NULL));
    OK(cuGreenCtxWaitEvent(green, event));
    OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    OK(launch_one(append, stream, (void *)memory, 2));
    OK(cuGreenCtxRecordEvent(green, event));
    GIVES(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    cr_expect_eq(word_at(memory), 1);
    __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
    OK(cuCtxSynchronize());
    OK(cuEventQuery(event));
    GIVES(cuCtxDestroy(context), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuGreenCtxDestroy(green));
    GIVES(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
    cr_expect_eq(word_at(memory), 12);
}

Test(green, ends_with_a_reset_of_the_primary_context)
{
    CUstream stream;
    start("async");
    CUgreenCtx green = half_of_the_device();
    CUdevResource resource;
    unsigned long long ids[2];
    OK(cuGreenCtxGetDevResource(green, &resource, CU_DEV_RESOURCE_TYPE_SM));
    OK(cuGreenCtxGetId(green, &ids[0]));
    OK(cuGreenCtxGetId(half_of_the_device(), &ids[1]));
    cr_expect(resource.sm.smCount == 2 && ids[0] != ids[1]);
    OK(cuDevicePrimaryCtxRelease(0));
    OK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    OK(cuDevicePrimaryCtxReset(0));
    GIVES(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0),
          CUDA_ERROR_CONTEXT_IS_DESTROYED);
    OK(cuGreenCtxDestroy(green));
    GIVES(cuGreenCtxDestroy(green), CUDA_ERROR_INVALID_CONTEXT);
}
