/* Graphs that are built by hand: nodes, their parameters, edges, clones and updates. */
#include "tests/cuda/support/graphs.h"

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

static void a_null_list_asks_for_the_count_and_an_empty_one_does_not(void)
{
    CUgraph graph = new_graph();
    CUgraphNode spare = NULL;
    size_t count = 0;
    add_adding_node(graph, NULL, zeroed_words(1), 1);
    CUresult result = cuGraphGetNodes(graph, &spare, &count);
    EXPECT(result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_VALUE, "it returned %d", result);
    EXPECT(count == 0 && !spare, "a list with no room got %zu nodes", count);
    CHECK(cuGraphGetNodes(graph, NULL, &count));
    SAME(count, 1);
    FAILS(cuGraphAddEmptyNode(&spare, graph, NULL, 1), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuGraphAddEmptyNode(&spare, graph, &spare, 0));
}

static void an_edge_keeps_its_data(void)
{
    unsigned *words = zeroed_words(2);
    CUgraph graph = new_graph();
    CUgraphNode a = add_adding_node(graph, NULL, words, 1),
                b = add_adding_node(graph, NULL, words + 1, 2), from, to;
    const CUgraphEdgeData early = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER};
    CUgraphEdgeData found = {0};
    size_t count = 1;
    CHECK(cuGraphAddDependencies(graph, &a, &b, &early, 1));
    FAILS(cuGraphGetEdges(graph, &from, &to, NULL, &count), CUDA_ERROR_LOSSY_QUERY);
    count = 1;
    CHECK(cuGraphNodeGetDependencies(b, &from, &found, &count));
    SAME(from, a);
    SAME(found.from_port, early.from_port);
    run(instantiate(graph), NULL);
    SAME(word_at(words) * 10 + word_at(words + 1), 12);
    CHECK(cuGraphRemoveDependencies(graph, &a, &b, &early, 1));
    CHECK(cuGraphGetEdges(graph, NULL, NULL, NULL, &count));
    SAME(count, 0);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_kernel_node_keeps_its_parameters),
        CASE(copy_set_and_host_nodes_give_back_their_parameters),
        CASE(one_call_adds_any_kind_of_node),
        CASE(event_nodes_order_a_graph_among_streams),
        CASE(kernel_nodes_keep_their_attributes),
        CASE(edges_can_be_listed_and_changed),
        CASE(a_changed_clone_updates_the_executable),
        CASE(a_graph_is_drawn_in_the_programs_file),
        CASE(a_null_list_asks_for_the_count_and_an_empty_one_does_not),
        CASE(an_edge_keeps_its_data),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
