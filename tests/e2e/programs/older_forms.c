/* The signatures that earlier toolkits ask for do what the newest ones do. */
#include "tests/cuda/support/graphs.h"

/* The function as that version of CUDA has it, with those parameters. */
#define OLD(name, version, ...) ((CUresult(*)(__VA_ARGS__))entry_point(#name, version))

typedef CUDA_KERNEL_NODE_PARAMS_v1 kernel_params;

static void *entry_point(const char *name, int version)
{
    void *entry;
    CHECK(cuGetProcAddress(name, &entry, version, 0, NULL));
    EXPECT(entry, "%s has no entry point for %d", name, version);
    return entry;
}

static void kernel_nodes_and_updates(void)
{
    unsigned *word = zeroed_words(1), amount = 1;
    void *arguments[] = {&word, &amount};
    /* What follows the older, shorter struct must be neither read nor written. */
    struct {
        kernel_params params;
        long beyond[2];
    } given = {{kernel_named("add"), 1, 1, 1, 1, 1, 1, 0, arguments, NULL}, {-1, -1}},
      found = given;
    CUgraph graph = new_graph();
    CUgraphNode node, culprit;
    CUgraphExec executable;
    CUgraphExecUpdateResult outcome;
    char log[64];
    CHECK(OLD(cuGraphAddKernelNode, 11000, CUgraphNode *, CUgraph, void *, size_t,
              kernel_params *)(&node, graph, NULL, 0, &given.params));
    CHECK(OLD(cuGraphInstantiate, 11000, CUgraphExec *, CUgraph, CUgraphNode *, char *,
              size_t)(&executable, graph, &culprit, log, sizeof log));
    run(executable, NULL);
    amount = 20;
    CHECK(OLD(cuGraphExecKernelNodeSetParams, 11000, CUgraphExec, CUgraphNode,
              kernel_params *)(executable, node, &given.params));
    run(executable, NULL);
    amount = 300;
    CHECK(
        OLD(cuGraphKernelNodeSetParams, 11000, CUgraphNode, kernel_params *)(node, &given.params));
    amount = 0;
    CHECK(
        OLD(cuGraphKernelNodeGetParams, 11000, CUgraphNode, kernel_params *)(node, &found.params));
    SAME(*(unsigned *)found.params.kernelParams[1], 300);
    SAME(found.beyond[0] & found.beyond[1], -1);
    CUresult (*update)(CUgraphExec, CUgraph, CUgraphNode *, CUgraphExecUpdateResult *) =
        entry_point("cuGraphExecUpdate", 11000);
    CHECK(update(executable, graph, &culprit, &outcome));
    SAME(outcome, CU_GRAPH_EXEC_UPDATE_SUCCESS);
    run(executable, NULL);
    SAME(word_at(word), 321);
    add_adding_node(graph, node, word, 1);
    FAILS(update(executable, graph, &culprit, &outcome), CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE);
    SAME(outcome, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED);
}

static void edges(void)
{
    CUgraph graph = new_graph();
    CUgraphNode a, b, from, to;
    size_t count = 1;
    CHECK(cuGraphAddEmptyNode(&a, graph, NULL, 0));
    CHECK(OLD(cuGraphAddNode, 12020, CUgraphNode *, CUgraph, CUgraphNode *, size_t,
              CUgraphNodeParams *)(&b, graph, &a, 1,
                                   &(CUgraphNodeParams){.type = CU_GRAPH_NODE_TYPE_EMPTY}));
    CHECK(OLD(cuGraphNodeGetDependencies, 12000, CUgraphNode, CUgraphNode *, size_t *)(b, &from,
                                                                                       &count));
    CHECK(OLD(cuGraphNodeGetDependentNodes, 12000, CUgraphNode, CUgraphNode *, size_t *)(a, &to,
                                                                                         &count));
    EXPECT(from == a && to == b, "another edge");
    CHECK(OLD(cuGraphRemoveDependencies, 12000, CUgraph, CUgraphNode *, CUgraphNode *,
              size_t)(graph, &a, &b, 1));
    CHECK(OLD(cuGraphAddDependencies, 12000, CUgraph, CUgraphNode *, CUgraphNode *,
              size_t)(graph, &b, &a, 1));
    CHECK(OLD(cuGraphGetEdges, 12000, CUgraph, CUgraphNode *, CUgraphNode *,
              size_t *)(graph, &from, &to, &count));
    EXPECT(count == 1 && from == b && to == a, "another edge");
}

static void captures(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUstreamCaptureStatus status;
    cuuint64_t ids[2];
    CUgraph graph;
    const CUgraphNode *last;
    size_t count;
    unsigned *word = zeroed_words(1);
    CHECK(OLD(cuStreamBeginCapture, 10000, CUstream)(stream));
    launch_add(word, 1, stream);
    CHECK(OLD(cuStreamGetCaptureInfo, 10010, CUstream, CUstreamCaptureStatus *,
              cuuint64_t *)(stream, &status, &ids[0]));
    SAME(status, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    CHECK(OLD(cuStreamGetCaptureInfo, 11030, CUstream, CUstreamCaptureStatus *, cuuint64_t *,
              CUgraph *, const CUgraphNode **,
              size_t *)(stream, &status, &ids[1], &graph, &last, &count));
    SAME(ids[0], ids[1]);
    SAME(count, 1);
    CHECK(OLD(cuStreamUpdateCaptureDependencies, 11030, CUstream, CUgraphNode *, size_t,
              unsigned)(stream, NULL, 0, CU_STREAM_SET_CAPTURE_DEPENDENCIES));
    launch_add(word, 1, stream);
    SAME(end_capture(stream), graph);
    CHECK(cuGraphGetRootNodes(graph, NULL, &count));
    SAME(count, 2);
}

static void advice_and_prefetches(void)
{
    const size_t size = 1 << 16;
    CUdeviceptr range;
    CHECK(cuMemAllocManaged(&range, size, CU_MEM_ATTACH_GLOBAL));
    for (CUdevice place = CU_DEVICE_CPU; place <= 1; place++) {
        int found[2];
        CHECK(OLD(cuMemAdvise, 12000, CUdeviceptr, size_t, CUmem_advise,
                  CUdevice)(range, size, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, place));
        CHECK(OLD(cuMemPrefetchAsync, 12000, CUdeviceptr, size_t, CUdevice, CUstream)(range, size,
                                                                                      place, NULL));
        CHECK(cuMemRangeGetAttribute(&found[0], sizeof *found,
                                     CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION, range, size));
        CHECK(cuMemRangeGetAttribute(&found[1], sizeof *found,
                                     CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION, range, size));
        SAME(found[0], place);
        SAME(found[1], place);
    }
}

static void batches(void)
{
    unsigned *words = zeroed_words(2), seven = 7;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr to = (CUdeviceptr)words, from = (CUdeviceptr)&seven;
    size_t size = sizeof seven, first = 0, failed;
    CUmemcpyAttributes how = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CHECK(OLD(cuMemcpyBatchAsync, 12080, CUdeviceptr *, CUdeviceptr *, size_t *, size_t,
              CUmemcpyAttributes *, size_t *, size_t, size_t *,
              CUstream)(&to, &from, &size, 1, &how, &first, 1, &failed, stream));
    CUDA_MEMCPY3D_BATCH_OP box = {{CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr.ptr = to},
                                  {CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr.ptr = to + size},
                                  {size, 1, 1},
                                  how.srcAccessOrder,
                                  0};
    CHECK(OLD(cuMemcpy3DBatchAsync, 12080, size_t, CUDA_MEMCPY3D_BATCH_OP *, size_t *,
              unsigned long long, CUstream)(1, &box, &failed, 0, stream));
    gpu_stream_synchronize(stream);
    SAME(word_at(words + 1), 7);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(kernel_nodes_and_updates), CASE(edges),   CASE(captures),
        CASE(advice_and_prefetches),    CASE(batches),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
