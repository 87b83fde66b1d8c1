/* Work that a program does once, and hundreds of times over, on the runtime. With "fails" after its
 * name, one call is to run out of memory on the host. */
#include <utility>
#include <vector>

#include "tests/cuda/support/gpu.h"

static bool fails;

template <unsigned AMOUNT> __global__ void add_constant(unsigned *total)
{
    *total += AMOUNT;
}

__global__ void add_given(unsigned *total, unsigned amount)
{
    *total += amount;
}

static void expect_total(const unsigned *total, unsigned expected)
{
    unsigned found = 0;
    gpu_download(&found, total, sizeof found);
    EXPECT(found == expected, "the total is %u, not %u", found, expected);
}

static void expect_failure(cudaError_t error, const unsigned *total)
{
    EXPECT(error == cudaErrorMemoryAllocation, "the first error was %d", (int)error);
    expect_total(total, 0);
}

static void launch_and_check(cudaGraphExec_t executable, const unsigned *total, unsigned expected)
{
    CHECK(cudaGraphLaunch(executable, NULL));
    if (fails)
        expect_failure(cudaDeviceSynchronize(), total);
    else
        expect_total(total, expected);
}

/* Two branches, which fork and join many times, with the queries that PyTorch's allocator makes. */
static void capture(unsigned *total)
{
    cudaStream_t streams[2];
    cudaEvent_t event;
    gpu_stream_create(&streams[0]);
    gpu_stream_create(&streams[1]);
    gpu_event_create(&event);
    CHECK(cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal));
    unsigned long long first_id = 0;
    for (unsigned i = 0; i < 2000; i++) {
        cudaStream_t stream = streams[i / 100 % 2];
        cudaStreamCaptureStatus status;
        unsigned long long id;
        CHECK(cudaStreamGetCaptureInfo(stream, &status, &id));
        first_id = i ? first_id : id;
        EXPECT(status == cudaStreamCaptureStatusActive && id == first_id, "the capture changed");
        add_given<<<1, 1, 0, stream>>>(total, i);
        if (i % 100 < 99)
            continue;
        CHECK(cudaMemsetAsync(total + 1, 0, sizeof *total, stream));
        gpu_event_record(event, stream);
        gpu_stream_wait(streams[1 - i / 100 % 2], event);
    }
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    if (fails)
        return expect_failure(cudaStreamEndCapture(streams[0], &graph), total);
    CHECK(cudaStreamEndCapture(streams[0], &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    launch_and_check(executable, total, 1999 * 1000);
}

static void nodes(unsigned *total)
{
    unsigned amount = 0;
    void *arguments[] = {&total, &amount};
    cudaKernelNodeParams launch = {(void *)add_given, 1, 1, 0, arguments, NULL};
    cudaMemsetParams set = {total + 1, 0, 7, sizeof *total, 1, 1};
    std::vector<cudaGraphNode_t> kernels(500);
    cudaGraphNode_t last;
    cudaGraph_t graph;
    CHECK(cudaGraphCreate(&graph, 0));
    CHECK(cudaGraphAddEmptyNode(&last, graph, NULL, 0));
    for (cudaGraphNode_t &kernel : kernels) {
        CHECK(cudaGraphAddKernelNode(&kernel, graph, &last, 1, &launch));
        CHECK(cudaGraphAddMemsetNode(&last, graph, &kernel, 1, &set));
        cudaGraphNode_t before = last;
        CHECK(cudaGraphAddMemcpyNode1D(&last, graph, &before, 1, total + 2, total + 1,
                                       sizeof *total, cudaMemcpyDeviceToDevice));
    }
    cudaGraphExec_t executable;
    cudaError_t error = cudaGraphInstantiate(&executable, graph);
    if (fails && error)
        return expect_failure(error, total);
    CHECK(error);
    for (cudaGraphNode_t kernel : kernels) {
        amount++;
        CHECK(cudaGraphExecKernelNodeSetParams(executable, kernel, &launch));
    }
    launch_and_check(executable, total, 501 * 250);
    expect_total(total + 2, fails ? 0 : 7);
}

template <unsigned... AMOUNTS>
static std::vector<void (*)(unsigned *)> each_kernel(std::integer_sequence<unsigned, AMOUNTS...>)
{
    return {add_constant<AMOUNTS>...};
}

/* With `shared`, each is first given room for that, as cuBLAS does to hundreds. */
static void kernels(unsigned *total, int shared)
{
    for (auto kernel : each_kernel(std::make_integer_sequence<unsigned, 200>())) {
        if (shared) {
            cudaFuncAttributes found;
            CHECK(
                cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared));
            CHECK(cudaFuncGetAttributes(&found, kernel));
            EXPECT(found.maxDynamicSharedSizeBytes == shared, "the setting was lost");
        }
        kernel<<<1, 1, shared>>>(total);
        CHECK(cudaGetLastError());
    }
    expect_total(total, 199 * 100);
}

/* Each launch's own time, and then each since the start, which must agree. */
static void times(unsigned *total)
{
    std::vector<cudaEvent_t> events(301);
    for (cudaEvent_t &event : events) {
        gpu_event_create(&event);
        add_given<<<1, 1>>>(total, 1);
        gpu_event_record(event, NULL);
    }
    gpu_event_synchronize(events.back());
    std::vector<float> own(events.size());
    for (size_t i = 1; i < events.size(); i++)
        gpu_event_elapsed(&own[i], events[i - 1], events[i]);
    float sum = 0, since_start;
    for (size_t i = 1; i < events.size(); i++) {
        sum += own[i];
        gpu_event_elapsed(&since_start, events[0], events[i]);
        EXPECT(fabsf(since_start - sum) <= sum / 1000, "%g ms is not %g", since_start, sum);
    }
    EXPECT(sum > 0, "no time passed");
}

int main(int argc, char **argv)
{
    EXPECT(argc > 1, "name the work to do");
    fails = argc > 2;
    gpu_start();
    unsigned *total = (unsigned *)gpu_allocate(3 * sizeof *total);
    gpu_fill(total, 0, 3 * sizeof *total);
    if (strcmp(argv[1], "capture") == 0)
        capture(total);
    else if (strcmp(argv[1], "nodes") == 0)
        nodes(total);
    else if (strcmp(argv[1], "times") == 0)
        times(total);
    else
        kernels(total, strcmp(argv[1], "settings") == 0 ? 50000 : 0);
    return gpu_passed();
}
