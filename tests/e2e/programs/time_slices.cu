/* Work whose device time the host must follow. The argument picks a way to launch, or a trap. */
#include <pthread.h>
#include <unistd.h>

#include "tests/cuda/support/gpu.h"

#ifdef __CUDACC__
extern "C" __global__ void linger(unsigned long long nanoseconds, unsigned *count)
{
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
    atomicAdd(count, 1);
}
#else

enum {
    LINGER_NANOSECONDS = 50000000, /* tests/e2e/time_slices.c knows this */
    CALLBACKS = 100,
    BURSTS = 20, /* and tests/e2e/usage.c these */
    LONG_NANOSECONDS = 400000000,
};

static unsigned long long nanoseconds = LINGER_NANOSECONDS;
static unsigned *count;
static void *arguments[] = {&nanoseconds, &count};
static CUfunction function;
static CUstream stream;

static unsigned plain(void)
{
    CHECK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL));
    return 1;
}

/* The device is idle between them. */
static unsigned bursts(void)
{
    for (unsigned i = 0; i < BURSTS; i++) {
        plain();
        gpu_synchronize();
        usleep(LINGER_NANOSECONDS / 2000);
    }
    return BURSTS;
}

static unsigned extended(void)
{
    CUlaunchConfig config = {1, 1, 1, 1, 1, 1, .hStream = CU_STREAM_PER_THREAD};
    CHECK(cuLaunchKernelEx(&config, function, arguments, NULL));
    return 1;
}

static unsigned cooperative(void)
{
    CHECK(cuLaunchCooperativeKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments));
    return 1;
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
static unsigned legacy(void)
{
    CHECK(cuFuncSetBlockShape(function, 1, 1, 1));
    CHECK(cuParamSetv(function, 0, &nanoseconds, sizeof nanoseconds));
    CHECK(cuParamSetv(function, sizeof nanoseconds, &count, sizeof count));
    CHECK(cuParamSetSize(function, sizeof nanoseconds + sizeof count));
    CHECK(cuLaunchGrid(function, 1, 1));
    return 1;
}

static unsigned graph(void)
{
    CUgraph captured;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    plain();
    CHECK(cuStreamEndCapture(stream, &captured));
    CHECK(cuGraphInstantiate(&executable, captured, 0));
    CHECK(cuGraphLaunch(executable, stream));
    return 1;
}

static void nothing(void *argument)
{
    (void)argument;
}

/* Word that a callback is done comes behind launches that wait for it. */
static unsigned callbacks(void)
{
    nanoseconds = 0;
    for (int i = 0; i < CALLBACKS; i++) {
        CHECK(cuLaunchHostFunc(stream, nothing, NULL));
        plain();
        plain();
    }
    return 2 * CALLBACKS;
}

static void dawdle(void *argument)
{
    (void)argument;
    usleep(LINGER_NANOSECONDS / 1000);
}

/* The second kernel is queued while a callback is out. */
static unsigned pipeline(void)
{
    CHECK(cuLaunchHostFunc(stream, dawdle, NULL));
    for (int i = 0; i < 2; i++) {
        plain();
        CHECK(cuLaunchHostFunc(stream, nothing, NULL));
    }
    return 2;
}

/* The first launch can't run until the second has. */
static unsigned backwards(void)
{
    nanoseconds = 0;
    CHECK(cuStreamWaitValue32(stream, (CUdeviceptr)count, 1, CU_STREAM_WAIT_VALUE_GEQ));
    plain();
    gpu_stream_create(&stream);
    return 1 + plain();
}

static void await_input(void *argument)
{
    (void)argument;
    while (getchar() != EOF)
        continue;
}

/* Two devices make a gang. The kernel on the first can't start until the input ends. */
static unsigned beside_a_blocked_device(void)
{
    CUcontext second;
    CUmodule module;
    CUfunction on_second;
    CHECK(cuFuncLoad(function)); /* loading may wait for the device */
    CHECK(cuCtxCreate(&second, NULL, 0, 1));
    CHECK(cuModuleLoadData(&module, kernel_image));
    CHECK(cuModuleGetFunction(&on_second, module, "linger"));
    CHECK(cuFuncLoad(on_second));
    unsigned *first_count = count, *second_count = gpu_allocate(sizeof *count);
    CHECK(cuCtxPopCurrent(NULL));
    nanoseconds = 0;
    CHECK(cuLaunchHostFunc(stream, await_input, NULL));
    plain();
    CHECK(cuCtxPushCurrent(second));
    function = on_second;
    count = second_count;
    stream = NULL;
    nanoseconds = LINGER_NANOSECONDS;
    for (int i = 0; i < 4; i++)
        plain();
    CHECK(cuCtxDestroy(second));
    count = first_count;
    return 1;
}

/* The events that time its work go with the context. */
static unsigned reset(void)
{
    plain();
    CHECK(cuDevicePrimaryCtxReset(gpu.device));
    gpu_start();
    count = gpu_copy_of(&(unsigned){0}, sizeof *count);
    CHECK(cuModuleGetFunction(&function, gpu.module, "linger"));
    stream = NULL;
    nanoseconds = LINGER_NANOSECONDS;
    return plain();
}

static void rest(void *argument)
{
    (void)argument;
    usleep(2 * LONG_NANOSECONDS / 1000);
}

/* A kernel, and a stream that goes on long after it without using the device. */
static CUstream outlast_a_kernel(void)
{
    CUstream resting;
    CHECK(cuFuncLoad(function));
    gpu_stream_create(&resting);
    CHECK(cuLaunchHostFunc(resting, rest, NULL));
    plain();
    return resting;
}

static unsigned long_wait(void)
{
    CHECK(cuStreamSynchronize(outlast_a_kernel()));
    return 1;
}

static unsigned long_load(void)
{
    CUmodule module;
    outlast_a_kernel();
    CHECK(cuModuleLoadData(&module, kernel_image));
    return 1;
}

static unsigned long_kernel(void)
{
    nanoseconds = LONG_NANOSECONDS;
    return plain();
}

static unsigned freed(void)
{
    void *memory = gpu_allocate(1);
    long_kernel();
    CHECK(cuMemFree((CUdeviceptr)memory));
    return 1;
}

static unsigned destroyed(void)
{
    long_kernel();
    CHECK(cuStreamDestroy(stream));
    usleep(LONG_NANOSECONDS / 1000); /* with no call under way */
    return 1;
}

static void *launch_and_end(void *argument)
{
    CHECK(cuCtxSetCurrent(argument));
    stream = CU_STREAM_PER_THREAD;
    long_kernel();
    return NULL;
}

static unsigned ended_thread(void)
{
    CUcontext context;
    pthread_t thread;
    CHECK(cuCtxGetCurrent(&context));
    EXPECT(pthread_create(&thread, NULL, launch_and_end, context) == 0, "no thread");
    pthread_join(thread, NULL);
    usleep(LONG_NANOSECONDS / 1000);
    return 1;
}

static unsigned long_reset(void)
{
    nanoseconds = LONG_NANOSECONDS;
    return reset();
}

/* Streams that have just had a launch begin captures, join them and are destroyed. */
static unsigned churn(void)
{
    CUevent event;
    unsigned launched = 0;
    nanoseconds = 0;
    CHECK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    for (int i = 0; i < 300; i++) {
        CUgraph captured;
        CUstream joining = stream;
        gpu_stream_create(&stream);
        launched += plain();
        CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK(cuEventRecord(event, stream));
        CHECK(cuStreamWaitEvent(joining, event, 0));
        CHECK(cuEventRecord(event, joining));
        CHECK(cuStreamWaitEvent(stream, event, 0));
        usleep(500);
        CHECK(cuStreamEndCapture(stream, &captured));
        CHECK(cuGraphDestroy(captured));
        CHECK(cuStreamDestroy(joining));
    }
    return launched;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        unsigned (*run)(void);
    } WAYS[] = {{"plain", plain},
                {"bursts", bursts},
                {"extended", extended},
                {"cooperative", cooperative},
                {"legacy", legacy},
                {"graph", graph},
                {"callbacks", callbacks},
                {"backwards", backwards},
                {"reset", reset},
                {"pipeline", pipeline},
                {"long_wait", long_wait},
                {"long_load", long_load},
                {"freed", freed},
                {"destroyed", destroyed},
                {"ended_thread", ended_thread},
                {"long_reset", long_reset},
                {"churn", churn},
                {"gang", beside_a_blocked_device}};
    gpu_start();
    unsigned expected = 0, found;
    count = gpu_copy_of(&expected, sizeof expected);
    CHECK(cuModuleGetFunction(&function, gpu.module, "linger"));
    gpu_stream_create(&stream);
    gpu_synchronize();
    for (size_t i = 0; argc == 2 && i < sizeof WAYS / sizeof *WAYS; i++)
        expected += strcmp(argv[1], WAYS[i].name) == 0 ? WAYS[i].run() : 0;
    gpu_synchronize();
    gpu_download(&found, count, sizeof found);
    EXPECT(expected && found == expected, "%u kernels ran, not %u", found, expected);
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return gpu_passed();
}
#endif
