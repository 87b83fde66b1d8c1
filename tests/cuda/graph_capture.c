/* Capturing streams: forks, modes, threads, and what spoils a capture. */
#include "tests/cuda/support/graphs.h"

static void a_capture_forks_and_joins(void)
{
    unsigned *words = zeroed_words(2);
    CUstream side = new_stream(CU_STREAM_NON_BLOCKING), stream = capturing_stream();
    CUevent fork = new_event(), join = new_event();
    gpu_event_record(fork, stream);
    gpu_stream_wait(side, fork);
    launch_add(words, 1, stream);
    launch_add(words + 1, 2, side);
    gpu_event_record(join, side);
    gpu_stream_wait(stream, join);

    CUstreamCaptureStatus status;
    CUgraph graph;
    const CUgraphNode *last;
    size_t count;
    CHECK(cuStreamGetCaptureInfo(stream, &status, NULL, &graph, &last, NULL, &count));
    SAME(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    SAME(count, 2);
    CUgraphNode empty;
    CHECK(cuGraphAddEmptyNode(&empty, graph, last, count));
    CHECK(cuStreamUpdateCaptureDependencies(stream, &empty, NULL, 1,
                                            CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    launch_add(words, 10, stream);
    SAME(end_capture(stream), graph);
    CHECK(cuStreamIsCapturing(side, &status));
    SAME(status, CU_STREAM_CAPTURE_STATUS_NONE);
    CHECK(cuGraphGetEdges(graph, NULL, NULL, NULL, &count));
    SAME(count, 3);
    run(instantiate(graph), side);
    SAME(word_at(words) * 100 + word_at(words + 1), 1102);
}

static void a_forbidden_call_spoils_a_capture(void)
{
    unsigned *word = zeroed_words(1);
    CUstream stream = capturing_stream();
    CUgraph graph;
    CUstreamCaptureStatus status;
    launch_add(word, 1, stream);
    FAILS(cuStreamSynchronize(stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CHECK(cuStreamIsCapturing(stream, &status));
    SAME(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    FAILS(cuMemsetD32Async((CUdeviceptr)word, 0, 1, stream), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    FAILS(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    SAME(graph, NULL);
    launch_add(word, 2, stream);
    gpu_stream_synchronize(stream);
    SAME(word_at(word), 2);
}

static void *allocate_in_two_modes(void *unused)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    gpu_enter_thread();
    CHECK(cuThreadExchangeStreamCaptureMode(&mode));
    SAME(mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
    gpu_allocate(1);
    CHECK(cuThreadExchangeStreamCaptureMode(&mode));
    CUdeviceptr memory;
    FAILS(cuMemAlloc(&memory, 1), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return unused;
}

static void each_thread_has_its_own_capture_mode(void)
{
    CUstream stream = capturing_stream();
    CUgraph graph;
    on_another_thread(allocate_in_two_modes, NULL);
    FAILS(cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static void work_on_another_stream_leaves_a_capture_alone(void)
{
    enum {
        WORDS = 100000
    };
    unsigned *device = zeroed_words(WORDS), *pageable = calloc(WORDS, sizeof *pageable);
    unsigned *pinned = gpu_allocate_pinned(sizeof *pinned), *captured = zeroed_words(1);
    CUstream other = new_stream(CU_STREAM_NON_BLOCKING), stream = capturing_stream();
    launch_add(captured, 1, stream);
    pageable[0] = 4;
    gpu_upload_async(device, pageable, WORDS * sizeof *pageable, other);
    gpu_upload_async(device + 1, pageable, sizeof *pageable, other);
    CUDA_MEMCPY3D up = copying(device + 2, pageable, sizeof *pageable),
                  down = copying(pageable + 1, device + 2, sizeof *pageable);
    CHECK(cuMemcpy3DAsync(&up, other));
    CHECK(cuMemcpy3DAsync(&down, other));
    gpu_download_async(pageable + 2, device, sizeof *pageable, other);
    CHECK(
        cuMemcpyAsync((CUdeviceptr)(pageable + 3), (CUdeviceptr)pageable, sizeof *pageable, other));
    down = copying(pageable + 4, pageable, sizeof *pageable);
    CHECK(cuMemcpy3DAsync(&down, other));
    gpu_download_async(pinned, device + 1, sizeof *pinned, other);
    CHECK(cuLaunchHostFunc(other, times_ten, pinned));
    launch_add(captured, 2, stream);
    run(finish_capture(stream), other);
    SAME(word_at(captured), 3);
    SAME(*pinned, 40);
    for (int i = 1; i <= 4; i++)
        SAME(pageable[i], 4);
    free(pageable);
}

static void *capture_on_the_threads_own_stream(void *word)
{
    gpu_enter_thread();
    for (unsigned round = 0; round < 10; round++) {
        CHECK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        launch_add(word, round, CU_STREAM_PER_THREAD);
        CUgraphExec executable = finish_capture(CU_STREAM_PER_THREAD);
        run(executable, CU_STREAM_PER_THREAD);
        CHECK(cuGraphExecDestroy(executable));
    }
    return NULL;
}

static void threads_capture_at_once(void)
{
    pthread_t threads[4];
    unsigned *words = gpu_allocate_pinned(COUNT_OF(threads) * sizeof *words);
    memset(words, 0, COUNT_OF(threads) * sizeof *words);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(capture_on_the_threads_own_stream, words + i);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_join(threads[i], NULL));
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        SAME(words[i], 45);
}

static void a_capture_adds_to_a_given_graph(void)
{
    unsigned *word = gpu_allocate_pinned(sizeof *word);
    CUgraph graph = new_graph();
    CUgraphNode first = add_adding_node(graph, NULL, word, 3);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuStreamBeginCaptureToGraph(stream, graph, &first, NULL, 1,
                                      CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    CHECK(cuLaunchHostFunc(stream, times_ten, word));
    SAME(end_capture(stream), graph);
    *word = 1;
    run(instantiate(graph), stream);
    SAME(*word, 40);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_capture_forks_and_joins),
        CASE(a_forbidden_call_spoils_a_capture),
        CASE(each_thread_has_its_own_capture_mode),
        CASE(work_on_another_stream_leaves_a_capture_alone),
        CASE(threads_capture_at_once),
        CASE(a_capture_adds_to_a_given_graph),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
