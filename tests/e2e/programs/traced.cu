/* Work whose timeline tests/e2e/trace.c knows. */
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/cuda/support/gpu.h"

#ifdef __CUDACC__
extern "C" __global__ void even(unsigned *count)
{
    atomicAdd(count, 1);
}

extern "C" __global__ void odd(unsigned *count)
{
    atomicAdd(count, 1);
}

extern "C" __global__ void linger(unsigned long long nanoseconds)
{
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
}
#else

static unsigned *count;

static void launch_in_turns(unsigned launches, CUstream stream)
{
    for (unsigned i = 0; i < launches; i++)
        gpu_launch(i % 3 ? "odd" : "even", covering(1, 1, stream), (void *[]){&count});
}

static void launch_linger(unsigned long long nanoseconds, CUstream stream)
{
    LAUNCH(linger, covering(1, 1, stream), nanoseconds);
}

static void *launch_from_a_thread(void *stream)
{
    prctl(PR_SET_NAME, "\"a\\b\n\xff");
    gpu_enter_thread();
    launch_in_turns(700, stream);
    return NULL;
}

/* It has so many launches that the worker looks at its events during the capture. */
static void launch_a_graph(CUstream stream)
{
    CUgraph graph;
    CUgraphExec executable;
    size_t nodes = 0;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    launch_in_turns(600, stream);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphGetNodes(graph, NULL, &nodes));
    EXPECT(nodes == 600, "the graph has %zu nodes", nodes);
    CHECK(cuGraphInstantiate(&executable, graph, 0));
    CHECK(cuGraphLaunch(executable, stream));
}

static void fork_and_exit(void)
{
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        cuCtxSynchronize();
        exit(EXIT_SUCCESS);
    }
    EXPECT(waitpid(child, NULL, 0) == child, "there is no child");
}

static void everything(void)
{
    CUstream streams[2];
    CUfunction function;
    pthread_t thread;
    gpu_stream_create(&streams[0]);
    gpu_stream_create(&streams[1]);
    launch_linger(20000000, NULL);
    CHECK(pthread_create(&thread, NULL, launch_from_a_thread, streams[0]));
    launch_in_turns(50, streams[1]);
    launch_a_graph(streams[1]);
    CHECK(cuModuleGetFunction(&function, gpu.module, "odd"));
    EXPECT(cuLaunchKernel(function, 1, 1, 1, 9999, 1, 1, 0, NULL, (void *[]){&count}, NULL),
           "a block that is too large was launched");
    CHECK(pthread_join(thread, NULL));
    fork_and_exit();
    gpu_synchronize();
}

static void launch_in_a_green_context(void)
{
    CUdevResource resource;
    CUdevResourceDesc description;
    CUgreenCtx green;
    CUstream stream;
    CHECK(cuDeviceGetDevResource(gpu.device, &resource, CU_DEV_RESOURCE_TYPE_SM));
    CHECK(cuDevResourceGenerateDesc(&description, &resource, 1));
    CHECK(cuGreenCtxCreate(&green, description, gpu.device, CU_GREEN_CTX_DEFAULT_STREAM));
    CHECK(cuGreenCtxStreamCreate(&stream, green, CU_STREAM_NON_BLOCKING, 0));
    launch_in_turns(4, stream);
    gpu_stream_synchronize(stream);
    gpu_stream_destroy(stream);
    CHECK(cuGreenCtxDestroy(green));
}

static void on_each_device_twice(void)
{
    int devices = 0;
    launch_in_a_green_context();
    CHECK(cuDeviceGetCount(&devices));
    for (int i = 0; i < 2 * devices; i++) {
        CUcontext context;
        CHECK(cuDevicePrimaryCtxReset(i / 2));
        CHECK(cuDevicePrimaryCtxRetain(&context, i / 2));
        CHECK(cuCtxSetCurrent(context));
        CHECK(cuModuleLoadData(&gpu.module, kernel_image));
        count = gpu_allocate(sizeof *count);
        launch_in_turns(6, NULL);
        gpu_synchronize();
    }
}

static void beside_an_endless_kernel(void)
{
    CUstream streams[2];
    gpu_stream_create(&streams[0]);
    gpu_stream_create(&streams[1]);
    launch_in_turns(3, streams[0]);
    gpu_synchronize();
    launch_linger(~0ULL, streams[1]);
    launch_in_turns(3, streams[0]);
    gpu_stream_synchronize(streams[0]);
    puts("ready");
    fflush(stdout);
    getchar();
}

static void a_flood(void)
{
    CUfunction odd;
    CHECK(cuModuleGetFunction(&odd, gpu.module, "odd"));
    for (unsigned i = 0; i < 300000; i++)
        CHECK(cuLaunchKernel(odd, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&count}, NULL));
    gpu_synchronize();
}

int main(int argc, char **argv)
{
    static const struct named_case CASES[] = {
        {"everything", everything},
        {"on_each_device_twice", on_each_device_twice},
        {"beside_an_endless_kernel", beside_an_endless_kernel},
        {"a_flood", a_flood},
        {0}};
    gpu_start();
    count = gpu_allocate(sizeof *count);
    run_named(CASES, argc > 1 ? argv[1] : "");
    puts("PASSED");
    return EXIT_SUCCESS;
}
#endif
