/* Graphs, captured and built by hand, do at every launch what their calls would have done. */
#ifdef __CUDACC__
extern "C" __global__ void add(unsigned *word, unsigned amount)
{
    *word += amount;
}
#else
#include <unistd.h>

#include "tests/cuda/support/cases.h"

static void launch_add(unsigned *word, unsigned amount, CUstream stream)
{
    LAUNCH(add, one_thread(stream), word, amount);
}

static void times_ten(void *word)
{
    *(unsigned *)word *= 10;
}

static CUstream capturing_stream(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    return stream;
}

static CUgraph new_graph(void)
{
    CUgraph graph;
    CHECK(cuGraphCreate(&graph, 0));
    return graph;
}

static CUgraph end_capture(CUstream stream)
{
    CUgraph graph;
    CHECK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static CUgraphExec instantiate(CUgraph graph)
{
    CUgraphExec executable;
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

/* The executable must outlive its graph. */
static CUgraphExec finish_capture(CUstream stream)
{
    CUgraph graph = end_capture(stream);
    CUgraphExec executable = instantiate(graph);
    CHECK(cuGraphDestroy(graph));
    return executable;
}

static void run(CUgraphExec executable, CUstream stream)
{
    CHECK(cuGraphLaunch(executable, stream));
    gpu_stream_synchronize(stream);
}

static CUDA_KERNEL_NODE_PARAMS adding(void **arguments)
{
    return (CUDA_KERNEL_NODE_PARAMS){kernel_named("add"), 1,    1,    1,   1, 1, 1, 0,
                                     arguments,           NULL, NULL, NULL};
}

static CUgraphNode add_adding_node(CUgraph graph, CUgraphNode after, unsigned *word,
                                   unsigned amount)
{
    CUgraphNode node;
    void *arguments[] = {&word, &amount};
    CUDA_KERNEL_NODE_PARAMS params = adding(arguments);
    CHECK(cuGraphAddKernelNode(&node, graph, after ? &after : NULL, after != NULL, &params));
    return node;
}

static CUDA_MEMCPY3D copying(void *to, const void *from, size_t size)
{
    return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .srcDevice = (CUdeviceptr)from,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = (CUdeviceptr)to,
                           .WidthInBytes = size,
                           .Height = 1,
                           .Depth = 1};
}

static void check_host_operands(unsigned *input, unsigned *output)
{
    unsigned *device = zeroed_words(1);
    CUstream stream = capturing_stream();
    gpu_upload_async(device, input, sizeof *input, stream);
    launch_add(device, 1, stream);
    gpu_download_async(output, device, sizeof *output, stream);
    CUgraphExec executable = finish_capture(stream);
    SAME(word_at(device), 0);
    static const unsigned INPUTS[] = {5, 5, 0, 9, 5};
    for (size_t i = 0; i < COUNT_OF(INPUTS); i++) {
        *input = INPUTS[i];
        if (output != input)
            *output = 77;
        run(executable, stream);
        SAME(*output, INPUTS[i] + 1);
        *output = 88;
        gpu_synchronize();
        SAME(*output, 88);
    }
    CHECK(cuGraphExecDestroy(executable));
}

static void pinned_memory_moves_at_every_launch(void)
{
    unsigned *words = gpu_allocate_pinned(2 * sizeof *words);
    check_host_operands(&words[0], &words[1]);
    check_host_operands(&words[0], &words[0]);
    gpu_free_pinned(words);
}

static void pageable_memory_moves_at_every_launch(void)
{
    unsigned *words = calloc(2, sizeof *words), on_stack[2] = {0};
    check_host_operands(&words[0], &words[1]);
    check_host_operands(&words[0], &words[0]);
    check_host_operands(&on_stack[1], &on_stack[0]);
    free(words);
}

static void registered_memory_moves_at_every_launch(void)
{
    unsigned *words = calloc(3, sizeof *words);
    CHECK(cuMemHostRegister(words + 1, 2 * sizeof *words, 0));
    check_host_operands(&words[1], &words[2]);
    CHECK(cuMemHostUnregister(words + 1));
    free(words);
}

static void a_captured_2d_copy_spares_the_padding(void)
{
    enum {
        PITCH = 11,
        WIDTH = 4,
        HEIGHT = 6
    };
    static unsigned char pageable[PITCH * HEIGHT];
    unsigned char *kinds[] = {gpu_allocate_pinned(sizeof pageable), pageable};
    unsigned char *device = gpu_allocate(sizeof pageable);
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        CUstream stream = capturing_stream();
        CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                              .srcDevice = (CUdeviceptr)device,
                              .srcPitch = WIDTH,
                              .dstMemoryType = CU_MEMORYTYPE_HOST,
                              .dstHost = kinds[kind],
                              .dstXInBytes = 2,
                              .dstY = 1,
                              .dstPitch = PITCH,
                              .WidthInBytes = WIDTH,
                              .Height = HEIGHT - 1};
        CHECK(cuMemcpy2DAsync(&copy, stream));
        CUgraphExec executable = finish_capture(stream);
        for (unsigned char round = 0; round < 3; round++) {
            gpu_fill(device, round, sizeof pageable);
            memset(kinds[kind], 100 + round, sizeof pageable);
            run(executable, NULL);
            for (size_t i = 0; i < sizeof pageable; i++) {
                bool is_copied = i >= PITCH && i % PITCH >= 2 && i % PITCH < 2 + WIDTH;
                SAME(kinds[kind][i], is_copied ? round : 100 + round);
            }
        }
        CHECK(cuGraphExecDestroy(executable));
    }
}

static void a_host_node_runs_between_its_neighbours(void)
{
    static unsigned pageable;
    unsigned *kinds[] = {gpu_allocate_pinned(sizeof pageable), &pageable};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        unsigned *device = zeroed_words(1), *host = kinds[kind];
        CUstream stream = capturing_stream();
        launch_add(device, 1, stream);
        gpu_download_async(host, device, sizeof *host, stream);
        CHECK(cuLaunchHostFunc(stream, times_ten, host));
        gpu_upload_async(device, host, sizeof *host, stream);
        CUgraphExec executable = finish_capture(stream);
        for (int i = 0; i < 4; i++)
            CHECK(cuGraphLaunch(executable, stream));
        gpu_stream_synchronize(stream);
        SAME(word_at(device), 11110);
        SAME(*host, 11110);
    }
}

static void a_graph_reads_what_a_download_before_it_brought(void)
{
    static unsigned pageable;
    unsigned *kinds[] = {gpu_allocate_pinned(sizeof pageable), &pageable};
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        unsigned *from = zeroed_words(1), *to = zeroed_words(1), *host = kinds[kind];
        CUstream stream = capturing_stream();
        gpu_upload_async(to, host, sizeof *host, stream);
        CUgraphExec executable = finish_capture(stream);
        for (unsigned round = 1; round < 4; round++) {
            launch_add(from, 1, stream);
            gpu_download_async(host, from, sizeof *host, stream);
            run(executable, stream);
            SAME(word_at(to), round);
        }
    }
}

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

static void a_kernel_node_keeps_its_parameters(void)
{
    unsigned *word = zeroed_words(1);
    CUgraph graph = new_graph();
    CUgraphNode nodes[2];
    CUDA_KERNEL_NODE_PARAMS found[2];
    nodes[0] = add_adding_node(graph, NULL, word, 1);
    nodes[1] = add_adding_node(graph, nodes[0], word, 2);
    for (size_t i = 0; i < 2; i++)
        CHECK(cuGraphKernelNodeGetParams(nodes[i], &found[i]));
    CUgraphExec executable = instantiate(graph);
    run(executable, NULL);
    for (size_t i = 0; i < 2; i++) {
        SAME(found[i].func, kernel_named("add"));
        SAME(*(unsigned **)found[i].kernelParams[0], word);
        SAME(*(unsigned *)found[i].kernelParams[1], i + 1);
    }
    SAME(word_at(word), 3);

    CHECK(cuGraphExecKernelNodeSetParams(executable, nodes[0], &found[1]));
    run(executable, NULL);
    SAME(word_at(word), 7);
    unsigned enabled = 1;
    CHECK(cuGraphNodeSetEnabled(executable, nodes[1], 0));
    CHECK(cuGraphNodeGetEnabled(executable, nodes[1], &enabled));
    SAME(enabled, 0);
    run(executable, NULL);
    SAME(word_at(word), 9);
}

static void copy_set_and_host_nodes_give_back_their_parameters(void)
{
    static unsigned pageable[2], registered[2];
    unsigned *device = zeroed_words(2);
    CHECK(cuMemHostRegister(registered, sizeof registered, 0));
    CUgraph graph = new_graph();
    CUgraphNode set_node, up_node, down_node, host_node;
    CUDA_MEMSET_NODE_PARAMS set = {(CUdeviceptr)device, 0, 6, 4, 2, 1}, set_found;
    CHECK(cuGraphAddMemsetNode(&set_node, graph, NULL, 0, &set, gpu.context));
    CUDA_MEMCPY3D up = copying(device + 1, registered + 1, sizeof *device), found;
    CHECK(cuGraphAddMemcpyNode(&up_node, graph, &set_node, 1, &up, gpu.context));
    CUDA_MEMCPY3D down = copying(NULL, device, sizeof pageable);
    down.dstMemoryType = CU_MEMORYTYPE_HOST;
    down.dstHost = pageable;
    CHECK(cuGraphAddMemcpyNode(&down_node, graph, &up_node, 1, &down, gpu.context));
    CUDA_HOST_NODE_PARAMS host = {times_ten, pageable}, host_found;
    CHECK(cuGraphAddHostNode(&host_node, graph, &down_node, 1, &host));

    CHECK(cuGraphMemsetNodeGetParams(set_node, &set_found));
    SAME(set_found.dst, device);
    SAME(set_found.value, 6);
    CHECK(cuGraphMemcpyNodeGetParams(up_node, &found));
    SAME(found.srcDevice, registered + 1);
    CHECK(cuGraphMemcpyNodeGetParams(down_node, &found));
    SAME(found.dstHost, pageable);
    CHECK(cuGraphHostNodeGetParams(host_node, &host_found));
    EXPECT(host_found.fn == times_ten && host_found.userData == pageable, "another function");

    CUgraphExec executable = instantiate(graph);
    registered[1] = 7;
    run(executable, NULL);
    SAME(pageable[0] + pageable[1], 67);
    set.value = 2;
    host.userData = pageable + 1;
    up.srcDevice = (CUdeviceptr)registered;
    registered[0] = 3;
    CHECK(cuGraphExecMemsetNodeSetParams(executable, set_node, &set, gpu.context));
    CHECK(cuGraphExecMemcpyNodeSetParams(executable, up_node, &up, gpu.context));
    CHECK(cuGraphExecHostNodeSetParams(executable, host_node, &host));
    run(executable, NULL);
    SAME(pageable[0] + pageable[1], 32);
    set.value = 4;
    CHECK(cuGraphMemsetNodeSetParams(set_node, &set));
    CHECK(cuGraphMemcpyNodeSetParams(up_node, &up));
    CHECK(cuGraphHostNodeSetParams(host_node, &host));
    run(instantiate(graph), NULL);
    SAME(pageable[0] + pageable[1], 34);
    CHECK(cuMemHostUnregister(registered));
}

static void one_call_adds_any_kind_of_node(void)
{
    unsigned *word = gpu_allocate_pinned(sizeof *word), *copy = zeroed_words(1), amount = 2;
    CUgraph graph = new_graph(), child = new_graph();
    CUevent event = new_event();
    add_adding_node(child, NULL, word, 4);
    void *arguments[] = {&word, &amount};
    CUgraphNodeParams params[] = {
        {.type = CU_GRAPH_NODE_TYPE_MEMSET,
         .memset = {(CUdeviceptr)word, 0, 1, 4, 1, 1, gpu.context}},
        {.type = CU_GRAPH_NODE_TYPE_KERNEL,
         .kernel = {kernel_named("add"), 1, 1, 1, 1, 1, 1, 0, arguments, NULL, NULL, NULL}},
        {.type = CU_GRAPH_NODE_TYPE_HOST, .host = {times_ten, word}},
        {.type = CU_GRAPH_NODE_TYPE_EMPTY},
        {.type = CU_GRAPH_NODE_TYPE_GRAPH, .graph = {.graph = child}},
        {.type = CU_GRAPH_NODE_TYPE_MEMCPY,
         .memcpy = {.copyCtx = gpu.context, .copyParams = copying(copy, word, sizeof *word)}},
        {.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD, .eventRecord = {event}},
    };
    CUgraphNode nodes[COUNT_OF(params)];
    for (size_t i = 0; i < COUNT_OF(params); i++) {
        CUgraphNodeType type;
        CHECK(cuGraphAddNode(&nodes[i], graph, i ? &nodes[i - 1] : NULL, NULL, i > 0, &params[i]));
        CHECK(cuGraphNodeGetType(nodes[i], &type));
        SAME(type, params[i].type);
    }
    CUevent recorded;
    CHECK(cuGraphEventRecordNodeGetEvent(nodes[6], &recorded));
    SAME(recorded, event);
    CUgraph embedded;
    size_t count;
    CHECK(cuGraphChildGraphNodeGetGraph(nodes[4], &embedded));
    CHECK(cuGraphDestroy(child));
    CHECK(cuGraphGetNodes(embedded, NULL, &count));
    SAME(count, 1);
    amount = 5;
    CHECK(cuGraphNodeSetParams(nodes[1], &params[1]));
    CUgraphExec executable = instantiate(graph);
    CHECK(cuGraphLaunch(executable, new_stream(CU_STREAM_NON_BLOCKING)));
    gpu_event_synchronize(event);
    SAME(*word, 64);
    SAME(word_at(copy), 64);
    amount = 8;
    CHECK(cuGraphExecNodeSetParams(executable, nodes[1], &params[1]));
    run(executable, NULL);
    SAME(*word, 94);
}

static void event_nodes_order_a_graph_among_streams(void)
{
    unsigned *word = gpu_allocate_pinned(sizeof *word);
    CUevent unused = new_event(), ready = new_event(), done = new_event(), found;
    CUstream before = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph = new_graph(), child = new_graph(), other_child = new_graph();
    CUgraphNode wait, inner, record;
    add_adding_node(child, NULL, word, 1);
    add_adding_node(other_child, NULL, word, 2);
    CHECK(cuGraphAddEventWaitNode(&wait, graph, NULL, 0, done));
    CHECK(cuGraphAddChildGraphNode(&inner, graph, &wait, 1, child));
    CHECK(cuGraphAddEventRecordNode(&record, graph, &inner, 1, ready));
    CHECK(cuGraphEventWaitNodeSetEvent(wait, unused));
    CHECK(cuGraphEventRecordNodeSetEvent(record, unused));
    CHECK(cuGraphEventWaitNodeGetEvent(wait, &found));
    SAME(found, unused);
    CUgraphExec executable = instantiate(graph);
    CHECK(cuGraphExecEventWaitNodeSetEvent(executable, wait, ready));
    CHECK(cuGraphExecEventRecordNodeSetEvent(executable, record, done));
    CHECK(cuGraphExecChildGraphNodeSetParams(executable, inner, other_child));
    *word = 4;
    CHECK(cuLaunchHostFunc(before, times_ten, word));
    gpu_event_record(ready, before);
    CHECK(cuGraphLaunch(executable, new_stream(CU_STREAM_NON_BLOCKING)));
    gpu_event_synchronize(done);
    SAME(*word, 42);
}

static void kernel_nodes_keep_their_attributes(void)
{
    unsigned *word = zeroed_words(1);
    CUgraph graph = new_graph();
    CUgraphNode first = add_adding_node(graph, NULL, word, 1);
    CUgraphNode second = add_adding_node(graph, first, word, 2);
    CUkernelNodeAttrValue value = {.cooperative = 1}, found = {.cooperative = 0};
    CHECK(cuGraphKernelNodeSetAttribute(first, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &value));
    CHECK(cuGraphKernelNodeCopyAttributes(second, first));
    CHECK(cuGraphKernelNodeGetAttribute(second, CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &found));
    SAME(found.cooperative, 1);
}

#define LISTS_ONLY(node, call)                                                                     \
    do {                                                                                           \
        CUgraphNode nodes[2] = {NULL, node};                                                       \
        size_t room = COUNT_OF(nodes);                                                             \
        CHECK(call);                                                                               \
        EXPECT(room == 1 && nodes[0] == (node) && !nodes[1], "%s gave another list", #call);       \
    } while (0)

static void edges_can_be_listed_and_changed(void)
{
    unsigned *word = zeroed_words(1);
    CUgraph graph = new_graph();
    CUgraphNode a = add_adding_node(graph, NULL, word, 1), b = add_adding_node(graph, a, word, 2);
    CUgraphNode c = add_adding_node(graph, NULL, word, 4), from[3] = {a, a, a}, to[3];
    CUgraphEdgeData data[3];
    CHECK(cuGraphAddDependencies(graph, &b, &c, NULL, 1));
    CHECK(cuGraphRemoveDependencies(graph, &a, &b, NULL, 1));
    size_t count = 3;
    CHECK(cuGraphGetEdges(graph, from, to, data, &count));
    SAME(count, 1);
    EXPECT(from[0] == b && to[0] == c && data[0].type == 0, "another edge");
    EXPECT(!from[1] && !from[2] && !to[1] && !to[2], "the spare entries are not null");
    LISTS_ONLY(b, cuGraphNodeGetDependencies(c, nodes, NULL, &room));
    LISTS_ONLY(c, cuGraphNodeGetDependentNodes(b, nodes, NULL, &room));
    CHECK(cuGraphDestroyNode(a));
    LISTS_ONLY(b, cuGraphGetRootNodes(graph, nodes, &room));
    run(instantiate(graph), NULL);
    CHECK(cuGraphDestroyNode(b));
    LISTS_ONLY(c, cuGraphGetNodes(graph, nodes, &room));
    SAME(word_at(word), 6);
}

static void a_changed_clone_updates_the_executable(void)
{
    unsigned *word = zeroed_words(1), amount = 20;
    CUgraph graph = new_graph(), clone;
    CUgraphNode node = add_adding_node(graph, NULL, word, 1), twin;
    CUgraphExec executable;
    CUDA_GRAPH_INSTANTIATE_PARAMS how = {0};
    CHECK(cuGraphInstantiateWithParams(&executable, graph, &how));
    SAME(how.result_out, CUDA_GRAPH_INSTANTIATE_SUCCESS);
    CHECK(cuGraphUpload(executable, NULL));
    CHECK(cuGraphClone(&clone, graph));
    CHECK(cuGraphNodeFindInClone(&twin, node, clone));
    CHECK(cuGraphDestroy(graph));
    void *arguments[] = {&word, &amount};
    CUDA_KERNEL_NODE_PARAMS params = adding(arguments);
    CHECK(cuGraphKernelNodeSetParams(twin, &params));
    run(executable, NULL);
    CUgraphExecUpdateResultInfo info;
    CHECK(cuGraphExecUpdate(executable, clone, &info));
    SAME(info.result, CU_GRAPH_EXEC_UPDATE_SUCCESS);
    run(executable, NULL);
    SAME(word_at(word), 21);
    add_adding_node(clone, twin, word, 300);
    FAILS(cuGraphExecUpdate(executable, clone, &info), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    SAME(info.result, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
}

static void a_graph_allocates_and_frees(void)
{
    unsigned *result = gpu_allocate_pinned(sizeof *result);
    CUstream stream = capturing_stream();
    CUdeviceptr scratch;
    CHECK(cuMemAllocAsync(&scratch, sizeof *result, stream));
    CHECK(cuMemsetD32Async(scratch, 40, 1, stream));
    launch_add((unsigned *)scratch, 2, stream);
    gpu_download_async(result, scratch, sizeof *result, stream);
    CHECK(cuMemFreeAsync(scratch, stream));
    CUgraphExec executable = finish_capture(stream);
    for (int round = 0; round < 3; round++) {
        *result = 0;
        run(executable, stream);
        SAME(*result, 42);
    }
    CHECK(cuGraphExecDestroy(executable));
}

static void a_graphs_allocation_outlives_each_launch(void)
{
    CUgraph graph = new_graph();
    CUgraphNode allocation, set_node;
    CUDA_MEM_ALLOC_NODE_PARAMS params = {.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                       .location = {CU_MEM_LOCATION_TYPE_DEVICE}},
                                         .bytesize = 1 << 20},
                               found;
    CHECK(cuGraphAddMemAllocNode(&allocation, graph, NULL, 0, &params));
    CHECK(cuGraphMemAllocNodeGetParams(allocation, &found));
    SAME(found.dptr, params.dptr);
    CUDA_MEMSET_NODE_PARAMS set = {params.dptr, 0, 9, 4, 1, 1};
    CHECK(cuGraphAddMemsetNode(&set_node, graph, &allocation, 1, &set, gpu.context));
    CUgraphExec executable = instantiate(graph);
    for (int round = 0; round < 4; round++) {
        unsigned word = 0;
        cuuint64_t used = 0;
        run(executable, NULL);
        CHECK(cuDeviceGetGraphMemAttribute(gpu.device, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used));
        EXPECT(used >= params.bytesize, "graphs use %llu bytes", (unsigned long long)used);
        CHECK(cuMemcpy((CUdeviceptr)&word, params.dptr, sizeof word));
        SAME(word, 9);
        CHECK(round % 2 ? cuMemFree(params.dptr) : cuMemFreeAsync(params.dptr, NULL));
    }
    CUgraph freeing = new_graph();
    CUgraphNode free_node;
    CUdeviceptr freed = 0;
    CHECK(cuGraphAddMemFreeNode(&free_node, freeing, NULL, 0, params.dptr));
    CHECK(cuGraphMemFreeNodeGetParams(free_node, &freed));
    SAME(freed, params.dptr);
    CUgraphExec frees = instantiate(freeing);
    for (int round = 0; round < 2; round++) {
        run(executable, NULL);
        run(frees, NULL);
    }
    CHECK(cuGraphExecDestroy(frees));
    CHECK(cuGraphDestroy(freeing));
    CHECK(cuGraphExecDestroy(executable));
    CHECK(cuGraphDestroy(graph));
    CHECK(cuDeviceGraphMemTrim(gpu.device));
    cuuint64_t peak = 0;
    CHECK(cuDeviceSetGraphMemAttribute(gpu.device, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &peak));
    peak = 1;
    CHECK(cuDeviceGetGraphMemAttribute(gpu.device, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &peak));
    SAME(peak, 0);
}

static void a_graph_is_drawn_in_the_programs_file(void)
{
    CUgraph graph = new_graph();
    add_adding_node(graph, NULL, zeroed_words(1), 1);
    /* No other process has this file at this path. */
    FILE *file = tmpfile();
    char path[64], text[4096] = "";
    EXPECT(file, "no temporary file");
    snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    CHECK(cuGraphDebugDotPrint(graph, path, CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE));
    EXPECT(fread(text, 1, sizeof text - 1, file) && strstr(text, "digraph") && strstr(text, "add"),
           "the file holds: %s", text);
    fclose(file);
    FAILS(cuGraphDebugDotPrint(graph, "/dev/null/graph.dot", 0), CUDA_ERROR_OPERATING_SYSTEM);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(pinned_memory_moves_at_every_launch),
        CASE(pageable_memory_moves_at_every_launch),
        CASE(registered_memory_moves_at_every_launch),
        CASE(a_captured_2d_copy_spares_the_padding),
        CASE(a_host_node_runs_between_its_neighbours),
        CASE(a_graph_reads_what_a_download_before_it_brought),
        CASE(a_capture_forks_and_joins),
        CASE(a_forbidden_call_spoils_a_capture),
        CASE(each_thread_has_its_own_capture_mode),
        CASE(work_on_another_stream_leaves_a_capture_alone),
        CASE(threads_capture_at_once),
        CASE(a_capture_adds_to_a_given_graph),
        CASE(a_kernel_node_keeps_its_parameters),
        CASE(copy_set_and_host_nodes_give_back_their_parameters),
        CASE(one_call_adds_any_kind_of_node),
        CASE(event_nodes_order_a_graph_among_streams),
        CASE(kernel_nodes_keep_their_attributes),
        CASE(edges_can_be_listed_and_changed),
        CASE(a_changed_clone_updates_the_executable),
        CASE(a_graph_allocates_and_frees),
        CASE(a_graphs_allocation_outlives_each_launch),
        CASE(a_graph_is_drawn_in_the_programs_file),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
