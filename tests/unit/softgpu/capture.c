/* Stream capture and its rules. */
#include <pthread.h>

#include "tests/unit/softgpu/support.h"

TestSuite(capture, .timeout = 120);

static CUstream capturing(unsigned flags, CUstreamCaptureMode mode)
{
    CUstream stream = new_stream(flags);
    OK(cuStreamBeginCapture(stream, mode));
    return stream;
}

static void follow(CUstream stream, CUstream leader)
{
    CUevent event = new_event();
    OK(cuEventRecord(event, leader));
    OK(cuStreamWaitEvent(stream, event, 0));
}

static void expect_end(CUstream stream, CUresult result)
{
    CUgraph graph;
    CUstreamCaptureStatus status;
    GIVES(cuStreamEndCapture(stream, &graph), result);
    cr_expect_eq(graph != NULL, result == CUDA_SUCCESS);
    OK(cuStreamIsCapturing(stream, &status));
    cr_expect_eq(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

TEST_EVERY_MODE(capture, a_fork_and_join_replays_with_new_host_inputs)
{
    uint32_t input = 0, output = 0, *words = pinned(12);
    CUdeviceptr memory = device_memory(4);
    CUfunction append = driver_kernel("append");
    CUstream side = new_stream(0), stream = capturing(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CUgraph graph;
    size_t nodes, edges, roots;
    OK(cuMemsetD32Async((uintptr_t)words, 4, 1, stream));
    follow(side, stream);
    OK(cuMemcpyHtoDAsync(memory, &input, 4, stream));
    OK(launch_one(append, stream, (void *)memory, 1));
    OK(cuLaunchHostFunc(side, append_nine, words));
    OK(cuStreamWriteValue32(side, (uintptr_t)&words[1], 6, 0));
    follow(stream, side);
    OK(cuStreamDestroy(side));
    OK(cuMemcpyDtoHAsync(&output, memory, 4, stream));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuCtxSynchronize());
    cr_expect(!words[0] && !words[1] && !output, "captured work ran");
    OK(cuGraphGetNodes(graph, NULL, &nodes));
    OK(cuGraphGetEdges(graph, NULL, NULL, NULL, &edges));
    OK(cuGraphGetRootNodes(graph, NULL, &roots));
    cr_expect(nodes == 6 && edges == 6 && roots == 1);
    CUgraphExec exec = instantiate(graph);
    OK(cuGraphDestroy(graph));
    for (input = 2; input < 4; input++) {
        run_graph(exec);
        cr_expect(output == input * 10 + 1 && words[0] == 49 && words[1] == 6);
    }
}

struct attempt {
    CUcontext context;
    CUstreamCaptureMode mode;
    CUstream to_end;
    CUresult result;
};

static void *attempt(void *argument)
{
    struct attempt *how = argument;
    CUstreamCaptureMode mode = how->mode;
    CUdeviceptr memory;
    CUgraph graph;
    OK(cuCtxSetCurrent(how->context));
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    how->result = how->to_end ? cuStreamEndCapture(how->to_end, &graph) : cuMemAlloc(&memory, 4);
    OK(cuThreadExchangeStreamCaptureMode(&mode));
    return NULL;
}

static void attempt_elsewhere(struct attempt *how)
{
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, attempt, how), 0);
    pthread_join(thread, NULL);
}

Test(capture, the_modes_decide_who_may_make_an_unsafe_call)
{
    /* By the capture's mode and the caller's: 'b' forbids both threads, 's' the same one only. */
    static const char *const FORBIDDEN[] = {"bs-", "ss-", "---"};
    CUcontext context = start("async");
    for (unsigned i = 0; i < 18; i++) {
        bool same = i % 2;
        char rule = FORBIDDEN[i / 6][i / 2 % 3];
        bool refused = rule == 'b' || (rule == 's' && same);
        CUstream stream = capturing(0, i / 6);
        struct attempt how = {.context = context, .mode = i / 2 % 3};
        if (same)
            attempt(&how);
        else
            attempt_elsewhere(&how);
        GIVES(how.result, refused ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS);
        expect_end(stream, refused ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
    }
    for (unsigned mode = 0; mode < 3; mode++) {
        struct attempt how = {.context = context, .to_end = capturing(0, mode)};
        attempt_elsewhere(&how);
        GIVES(how.result, mode < 2 ? CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD : CUDA_SUCCESS);
    }
}

#define BREAKS(call, result)                                                                       \
    do {                                                                                           \
        stream = capturing(0, CU_STREAM_CAPTURE_MODE_RELAXED);                                     \
        OK(cuEventRecord(inside, stream));                                                         \
        GIVES(call, result);                                                                       \
        GIVES(launch_one(nothing, stream, NULL, 0), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);        \
        expect_end(stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);                                 \
    } while (0)

Test(capture, a_conflicting_call_invalidates_it)
{
    start("async");
    CUfunction nothing = driver_kernel("nothing");
    CUevent inside = new_event(), outside = new_event();
    CUstream stream, other = capturing(CU_STREAM_NON_BLOCKING, CU_STREAM_CAPTURE_MODE_RELAXED);
    OK(cuEventRecord(outside, NULL));
    BREAKS(cuStreamWaitEvent(other, inside, 0), CUDA_ERROR_STREAM_CAPTURE_MERGE);
    expect_end(other, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    BREAKS(launch_one(nothing, NULL, NULL, 0), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    BREAKS(cuStreamSynchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    BREAKS(cuStreamQuery(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    BREAKS(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    BREAKS(cuEventQuery(inside), CUDA_ERROR_CAPTURED_EVENT);
    BREAKS(cuStreamWaitEvent(stream, outside, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    BREAKS(cuGraphLaunch(instantiate(new_graph()), stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    GIVES(cuStreamBeginCapture(NULL, 0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    expect_end(stream, CUDA_ERROR_ILLEGAL_STATE);
    stream = capturing(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    GIVES(cuStreamIsCapturing(NULL, &(CUstreamCaptureStatus){0}),
          CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    follow(other, stream);
    OK(launch_one(nothing, other, NULL, 0));
    expect_end(stream, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
    OK(cuStreamSynchronize(other));
}

Test(capture, mixes_with_nodes_that_the_program_adds)
{
    start("lazy");
    uint32_t *word = pinned(4);
    CUfunction append = driver_kernel("append");
    CUDA_HOST_NODE_PARAMS nine = {append_nine, word};
    CUgraph graph = new_graph(), seen;
    CUstream stream = new_stream(0);
    CUevent done = new_event();
    CUgraphNode node;
    CUstreamCaptureStatus status;
    const CUgraphNode *last;
    size_t count;
    OK(cuGraphAddHostNode(&node, graph, NULL, 0, &nine));
    OK(cuStreamBeginCaptureToGraph(stream, graph, &node, NULL, 1, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch_one(append, stream, word, 1));
    OK(cuStreamGetCaptureInfo(stream, &status, NULL, &seen, &last, NULL, &count));
    cr_assert(status == CU_STREAM_CAPTURE_STATUS_ACTIVE && seen == graph && count == 1);
    GIVES(cuGraphDestroy(graph), CUDA_ERROR_ILLEGAL_STATE);
    OK(cuGraphAddHostNode(&node, graph, last, count, &nine));
    OK(cuStreamUpdateCaptureDependencies(stream, &node, NULL, 1,
                                         CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    OK(launch_one(append, stream, word, 2));
    OK(cuEventRecordWithFlags(done, stream, CU_EVENT_RECORD_EXTERNAL));
    OK(cuStreamEndCapture(stream, &seen));
    OK(cuGraphLaunch(instantiate(graph), stream));
    OK(cuEventSynchronize(done));
    cr_expect_eq(*word, 9192);
}
