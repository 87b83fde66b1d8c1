/* Building, running and changing graphs. */
#include <semaphore.h>
#include <stdio.h>
#include <sys/mman.h>

#include "tests/unit/softgpu/support.h"

TestSuite(graphs, .timeout = 120);

static uint32_t *word, digit;
static CUDA_KERNEL_NODE_PARAMS append;

static void prepare(void)
{
    static void *arguments[] = {&word, &digit};
    word = pinned(8);
    append = (CUDA_KERNEL_NODE_PARAMS){driver_kernel("append"),  1, 1, 1, 1, 1, 1,
                                       .kernelParams = arguments};
}

static CUgraphNode add_digit(CUgraph graph, CUgraphNode after, uint32_t value)
{
    CUgraphNode node;
    digit = value;
    OK(cuGraphAddKernelNode(&node, graph, &after, after != NULL, &append));
    return node;
}

static void expect_digits(CUgraphExec exec, uint32_t expected)
{
    *word = 0;
    run_graph(exec);
    if (*word != expected)
        cr_assert_fail("the graph wrote %u, not %u", *word, expected);
}

TEST_EVERY_MODE(graphs, nodes_run_in_the_order_of_their_edges)
{
    uint64_t seed = 3;
    prepare();
    for (int round = 0; round < 30; round++) {
        CUgraph graph = new_graph(), clone;
        CUgraphNode nodes[8];
        uint32_t rank[8] = {0};
        for (uint32_t i = 0; i < 8; i++) {
            uint64_t other = next_random(&seed) % (i + 1);
            rank[i] = rank[other];
            rank[other] = i;
        }
        for (int i = 0; i < 8; i++)
            nodes[rank[i]] = add_digit(graph, NULL, rank[i] + 1);
        OK(cuGraphAddDependencies(graph, nodes, nodes + 1, NULL, 7));
        OK(cuGraphClone(&clone, graph));
        OK(cuGraphDestroy(graph));
        expect_digits(instantiate(clone), 12345678);
    }
}

Test(graphs, edges_are_checked_and_listed)
{
    start("async");
    prepare();
    capture_log();
    CUgraph graph = new_graph();
    CUgraphNode a = add_digit(graph, NULL, 1), b = add_digit(graph, NULL, 2), from[2], to[2], c;
    CUgraphEdgeData data[2] = {{.from_port = 1, .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC}};
    CUDA_GRAPH_INSTANTIATE_PARAMS how = {0};
    CUgraphExec exec;
    size_t count = 2;
    OK(cuGraphAddDependencies(graph, &a, &b, data, 1));
    INVALID(cuGraphAddDependencies(graph, &a, &b, NULL, 1));
    INVALID(cuGraphAddEmptyNode(&c, graph, (CUgraphNode[]){a, a}, 2));
    INVALID(cuGraphAddEmptyNode(&c, new_graph(), &a, 1));
    INVALID(cuGraphAddNode(&c, graph, &a, data, 1,
                           &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_EMPTY}));
    GIVES(cuGraphNodeGetDependencies(b, from, NULL, &count), CUDA_ERROR_LOSSY_QUERY);
    OK(cuGraphGetEdges(graph, from, to, data, &count));
    cr_expect(count == 1 && from[0] == a && to[0] == b && data[0].from_port == 1 && !from[1]);
    OK(cuGraphAddDependencies(graph, &b, &a, NULL, 1));
    INVALID(cuGraphInstantiateWithParams(&exec, graph, &how));
    cr_expect(how.result_out == CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE && how.hErrNode_out == a);
    INVALID(cuGraphRemoveDependencies(graph, &a, &b, NULL, 1));
    OK(cuGraphRemoveDependencies(graph, &a, &b, data, 1));
    expect_digits(instantiate(graph), 21);
    OK(cuGraphDestroyNode(b));
    INVALID(cuGraphDestroyNode(b));
    expect_digits(instantiate(graph), 1);
}

TEST_QUEUED(graphs, a_change_reaches_only_later_launches)
{
    prepare();
    CUgraph graph = new_graph(), child = new_graph(), other = new_graph();
    CUgraphNode first = add_digit(graph, NULL, 1), nested;
    CUDA_KERNEL_NODE_PARAMS kept;
    add_digit(child, NULL, 2);
    add_digit(other, NULL, 7);
    OK(cuGraphAddChildGraphNode(&nested, graph, &first, 1, child));
    OK(cuGraphDestroy(child));
    CUgraphExec exec = instantiate(graph);
    OK(cuStreamWaitValue32(NULL, (uintptr_t)&word[1], 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(cuGraphLaunch(exec, NULL));
    digit = 3;
    OK(cuGraphExecKernelNodeSetParams(exec, first, &append));
    OK(cuGraphExecChildGraphNodeSetParams(exec, nested, other));
    CUstream apart = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuGraphLaunch(exec, apart));
    __atomic_store_n(&word[1], 1, __ATOMIC_RELEASE);
    OK(cuStreamSynchronize(apart));
    cr_expect_eq(*word, 1237);
    OK(cuGraphKernelNodeGetParams(first, &kept));
    cr_expect_eq(*(uint32_t *)kept.kernelParams[1], 1);
    OK(cuGraphNodeSetEnabled(exec, first, 0));
    INVALID(cuGraphNodeSetEnabled(exec, nested, 0));
    expect_digits(exec, 7);
    OK(cuGraphKernelNodeSetParams(first, &append));
    expect_digits(instantiate(graph), 32);
}

static void expect_update(CUgraphExec exec, CUgraph graph, CUgraphExecUpdateResult result,
                          CUgraphNode culprit)
{
    CUgraphExecUpdateResultInfo info;
    GIVES(cuGraphExecUpdate(exec, graph, &info),
          result ? CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE : CUDA_SUCCESS);
    cr_expect(info.result == result && info.errorNode == culprit, "the result is %d", info.result);
}

Test(graphs, an_update_is_taken_whole_or_explained)
{
    start("async");
    prepare();
    CUgraph graph = new_graph(), next = new_graph();
    add_digit(graph, add_digit(graph, NULL, 1), 2);
    CUgraphExec exec = instantiate(graph);
    CUgraphNode last = add_digit(next, NULL, 4), empty;
    expect_update(exec, next, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, NULL);
    OK(cuGraphAddEmptyNode(&empty, next, NULL, 0));
    expect_update(exec, next, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, empty);
    OK(cuGraphAddDependencies(next, &empty, &last, NULL, 1));
    expect_update(exec, next, CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED, empty);
    OK(cuGraphDestroyNode(empty));
    CUgraphNode first = add_digit(next, NULL, 3);
    OK(cuGraphAddDependencies(next, &first, &last, NULL, 1));
    OK(cuGraphKernelNodeSetAttribute(last, CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                                     &(CUkernelNodeAttrValue){.cooperative = 1}));
    expect_update(exec, next, CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED, last);
    expect_digits(exec, 12);
    OK(cuGraphKernelNodeCopyAttributes(last, first));
    expect_update(exec, next, CU_GRAPH_EXEC_UPDATE_SUCCESS, NULL);
    expect_digits(exec, 34);
}

Test(graphs, an_instance_keeps_the_kind_of_its_memory)
{
    CUcontext context = start("async");
    CUgraph graph = new_graph();
    CUgraphNode node;
    CUDA_MEMSET_NODE_PARAMS fill = {device_memory(4), 0, 5, 4, 1, 1};
    OK(cuGraphAddMemsetNode(&node, graph, NULL, 0, &fill, context));
    CUgraphExec exec = instantiate(graph);
    fill.dst = (uintptr_t)pinned(4);
    INVALID(cuGraphExecMemsetNodeSetParams(exec, node, &fill, context));
    fill.dst = device_memory(4);
    OK(cuGraphExecMemsetNodeSetParams(exec, node, &fill, context));
    run_graph(exec);
    cr_expect_eq(word_at(fill.dst), 5);
    OK(cuMemFree(fill.dst));
    INVALID(cuGraphLaunch(exec, NULL));
}

static sem_t destroyed;

static void note_destruction(void *seen)
{
    *(uint32_t *)seen = *word;
    sem_post(&destroyed);
}

TEST_QUEUED(graphs, a_user_object_outlives_the_last_launch)
{
    uint32_t seen = 0;
    CUuserObject object;
    prepare();
    sem_init(&destroyed, 0, 0);
    CUgraph graph = new_graph();
    add_digit(graph, NULL, 8);
    OK(cuUserObjectCreate(&object, &seen, note_destruction, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
    INVALID(cuUserObjectRelease(object, 1));
    CUgraphExec exec = instantiate(graph);
    OK(cuStreamWaitValue32(NULL, (uintptr_t)&word[1], 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(cuGraphLaunch(exec, NULL));
    OK(cuGraphDestroy(graph));
    OK(cuGraphExecDestroy(exec));
    __atomic_store_n(&word[1], 1, __ATOMIC_RELEASE);
    sem_wait(&destroyed);
    cr_expect_eq(seen, 8);
    INVALID(cuUserObjectRetain(object, 1));
}

Test(graphs, nesting_stops_at_its_limit_and_prints)
{
    char path[64];
    CUgraphNode node;
    start("async");
    prepare();
    capture_log();
    CUgraph graph = new_graph();
    int fd = memfd_create("dot", 0);
    add_digit(graph, add_digit(graph, NULL, 1), 2);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    OK(cuGraphDebugDotPrint(graph, path, CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS));
    expect_written(fd, "KERNEL\\nappend\\ngrid 1x1x1");
    expect_written(fd, "_0 -> node_");
    for (int levels = 1; levels < 64; levels++) {
        CUgraphNodeParams move = {.type = CU_GRAPH_NODE_TYPE_GRAPH,
                                  .graph = {graph, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE}};
        graph = new_graph();
        OK(cuGraphAddNode(&node, graph, NULL, NULL, 0, &move));
        INVALID(cuGraphDestroy(move.graph.graph));
    }
    GIVES(cuGraphAddChildGraphNode(&node, new_graph(), NULL, 0, graph), CUDA_ERROR_NOT_SUPPORTED);
    expect_digits(instantiate(graph), 12);
}

Test(graphs, a_user_object_ends_when_its_graph_lets_go)
{
    uint32_t seen = 1;
    CUuserObject object;
    start("async");
    prepare();
    sem_init(&destroyed, 0, 0);
    CUgraph graph = new_graph();
    OK(cuUserObjectCreate(&object, &seen, note_destruction, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
    OK(cuGraphRetainUserObject(graph, object, 2, 0));
    OK(cuUserObjectRelease(object, 1));
    INVALID(cuGraphReleaseUserObject(graph, object, 3));
    OK(cuGraphReleaseUserObject(graph, object, 2));
    sem_wait(&destroyed);
    cr_expect_eq(seen, 0);
}
