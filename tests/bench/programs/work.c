/* The session, and the patterns of calls that are timed. */
#include "tests/bench/programs/probe.h"

enum {
    SCRATCH_SIZE = 64 * KIB,
    INPUT_SIZE = 4 * KIB,
    RESULT_WORD = 2 * INPUT_SIZE / sizeof(unsigned), /* in gpu.pinned */
    STEP_LAYERS = 10,
    LAYER_LAUNCHES = 20,
    TOKEN_UPLOADS = 20,
    TOKEN_LAUNCHES = 450,
};

static const char KERNELS[] = ".version 8.0\n"
                              ".target sm_75\n"
                              ".address_size 64\n"
                              ".visible .entry empty(.param .u64 out, .param .u64 left,\n"
                              "                      .param .u64 right, .param .u32 serial)\n"
                              "{\n"
                              "    ret;\n"
                              "}\n"
                              ".visible .entry stamp(.param .u64 out)\n"
                              "{\n"
                              "    .reg .u64 %time, %out;\n"
                              "    mov.u64 %time, %globaltimer;\n"
                              "    ld.param.u64 %out, [out];\n"
                              "    st.u64 [%out], %time;\n"
                              "    ret;\n"
                              "}\n";

struct gpu gpu;

void gpu_connect(void)
{
    CUdevice device;
    CU(cuInit(0));
    CU(cuDeviceGet(&device, 0));
    CU(cuDevicePrimaryCtxRetain(&gpu.context, device));
    CU(cuCtxSetCurrent(gpu.context));
    drain();
}

void gpu_open(void)
{
    CUmodule module;
    gpu_connect();
    CU(cuModuleLoadData(&module, KERNELS));
    CU(cuModuleGetFunction(&gpu.empty, module, "empty"));
    CU(cuModuleGetFunction(&gpu.stamp, module, "stamp"));
    CU(cuStreamCreate(&gpu.stream, CU_STREAM_NON_BLOCKING));
    CU(cuMemAlloc(&gpu.scratch, SCRATCH_SIZE));
    CU(cuMemAllocHost((void **)&gpu.pinned, SCRATCH_SIZE));
}

void launch_on(CUstream stream, CUdeviceptr argument)
{
    static _Thread_local unsigned launches;
    unsigned serial = ++launches; /* so that no launch repeats the last */
    void *arguments[] = {&argument, &argument, &argument, &serial};
    CU(cuLaunchKernel(gpu.empty, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
}

void launch(void)
{
    launch_on(gpu.stream, gpu.scratch);
}

void synchronize(void)
{
    CU(cuStreamSynchronize(gpu.stream));
}

void drain(void)
{
    CU(cuCtxSynchronize());
}

/* A download, because a synchronize with nothing outstanding need not leave the client. */
void round_trip(void)
{
    unsigned result;
    CU(cuMemcpyDtoH(&result, gpu.scratch, sizeof result));
}

void launch_and_wait(void)
{
    launch();
    synchronize();
}

static void fetch_result(unsigned expected)
{
    unsigned *result = &gpu.pinned[RESULT_WORD];
    CU(cuMemcpyDtoHAsync(result, gpu.scratch, sizeof *result, gpu.stream));
    synchronize();
    if (*result != expected)
        fail("uploaded %u, but %u came back", expected, *result);
}

static void layer(void)
{
    CUevent done;
    CU(cuEventCreate(&done, CU_EVENT_DISABLE_TIMING));
    CU(cuEventRecord(done, gpu.stream));
    CU(cuStreamWaitEvent(gpu.stream, done, 0));
    CU(cuEventDestroy(done));
    CU(cuMemsetD8Async(gpu.scratch + INPUT_SIZE, 0, 256, gpu.stream));
    for (int i = 0; i < LAYER_LAUNCHES; i++) {
        CUcontext current;
        CUdevice device;
        CUstreamCaptureStatus capturing;
        CU(cuCtxGetCurrent(&current));
        CU(cuCtxGetDevice(&device));
        if (i % 4 == 0)
            CU(cuStreamIsCapturing(gpu.stream, &capturing));
        launch();
    }
}

/* A framework's eager training step: an input, 200 launches among 500 other calls, and a result. */
void step(void)
{
    static unsigned steps;
    gpu.pinned[0] = ++steps;
    CU(cuMemcpyHtoDAsync(gpu.scratch, gpu.pinned, INPUT_SIZE, gpu.stream));
    for (int i = 0; i < STEP_LAYERS; i++)
        layer();
    fetch_result(steps);
}

/* A language model's token: each small input is uploaded and awaited before the layers run. */
void token(void)
{
    static unsigned input[64];
    input[0]++;
    for (size_t i = 0; i < TOKEN_UPLOADS; i++) {
        CU(cuMemcpyHtoDAsync(gpu.scratch + i * sizeof input, input, sizeof input, gpu.stream));
        synchronize();
    }
    for (int i = 0; i < TOKEN_LAUNCHES; i++)
        launch();
    fetch_result(input[0]);
}
