/* What CUDA 13.1 to 13.5 added. */
#include "tests/cuda/support/graphs.h"

/* The program must start on a driver that lacks these. */
#pragma weak cuFuncGetParamCount
#pragma weak cuGraphAddNode_v3
#pragma weak cuGraphExecGetId
#pragma weak cuGraphGetId
#pragma weak cuGraphNodeGetContainingGraph
#pragma weak cuGraphNodeGetLocalId
#pragma weak cuGraphNodeGetParams
#pragma weak cuGraphNodeGetToolsId
#pragma weak cuGraphNodeSetParams_v2
#pragma weak cuLaunchHostFunc_v2
#pragma weak cuMemcpy3DWithAttributesAsync
#pragma weak cuMemcpyWithAttributesAsync
#pragma weak cuStreamGetDevResource

static void a_function_counts_its_parameters(void)
{
    NEEDS_DRIVER(13020);
    size_t count = 0;
    CHECK(cuFuncGetParamCount(kernel_named("add"), &count));
    SAME(count, 2);
}

static void single_copies_take_attributes(void)
{
    NEEDS_DRIVER(13020);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *words = zeroed_words(4), *source = gpu_allocate_pinned(sizeof *source), rows[4] = {0};
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL};
    *source = 7;
    CHECK(cuMemcpyWithAttributesAsync((CUdeviceptr)&words[2], (CUdeviceptr)source, sizeof *source,
                                      &attributes, stream));
    *source = 8;
    CUDA_MEMCPY3D_BATCH_OP column = {
        .src = {CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {(CUdeviceptr)words, 8, 2}},
        .dst = {CU_MEMCPY_OPERAND_TYPE_POINTER, .op.ptr = {(CUdeviceptr)rows}},
        .extent = {4, 2, 1},
        .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CHECK(cuMemcpy3DWithAttributesAsync(&column, 0, stream));
    gpu_stream_synchronize(stream);
    SAME(rows[1], 7);
    SAME(rows[0] | rows[2] | rows[3], 0);
    FAILS(cuMemcpy3DWithAttributesAsync(&column, 1, stream), CUDA_ERROR_INVALID_VALUE);
}

static void a_host_function_keeps_its_place_in_either_mode(void)
{
    NEEDS_DRIVER(13010);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *word = gpu_allocate_pinned(sizeof *word);
    *word = 0;
    launch_add(word, 1, stream);
    CHECK(cuLaunchHostFunc_v2(stream, times_ten, word, CU_HOST_TASK_BLOCKING));
    launch_add(word, 2, stream);
    CHECK(cuLaunchHostFunc_v2(stream, times_ten, word, CU_HOST_TASK_SPINWAIT));
    gpu_stream_synchronize(stream);
    SAME(*word, 120);
}

static void graphs_and_nodes_have_ids(void)
{
    NEEDS_DRIVER(13010);
    CUgraph graph = new_graph(), holder;
    unsigned *word = zeroed_words(1), ids[3], local[2];
    unsigned long long for_tools[2];
    for (int i = 0; i < 2; i++) {
        CUgraphNode node = add_adding_node(graph, NULL, word, 1);
        CHECK(cuGraphNodeGetContainingGraph(node, &holder));
        SAME(holder, graph);
        CHECK(cuGraphNodeGetLocalId(node, &local[i]));
        CHECK(cuGraphNodeGetToolsId(node, &for_tools[i]));
    }
    CHECK(cuGraphGetId(graph, &ids[0]));
    CHECK(cuGraphGetId(new_graph(), &ids[1]));
    CHECK(cuGraphExecGetId(instantiate(graph), &ids[2]));
    EXPECT(ids[0] != ids[1] && ids[1] != ids[2], "two graphs have one id");
    EXPECT(local[0] != local[1] && for_tools[0] != for_tools[1], "two nodes have one id");
}

static CUgraphNodeParams read_back(CUgraph graph, CUgraphNodeParams *given)
{
    CUgraphNode node;
    CUgraphNodeParams found;
    memset(&found, 0xff, sizeof found);
    CHECK(cuGraphAddNode(&node, graph, NULL, NULL, 0, given));
    CHECK(cuGraphNodeGetParams(node, &found));
    SAME(found.type, given->type);
    return found;
}

static CUgraphNodeParams adding_in(CUcontext context, void **arguments)
{
    return (CUgraphNodeParams){
        .type = CU_GRAPH_NODE_TYPE_KERNEL,
        .kernel = {kernel_named("add"), 1, 1, 1, 1, 1, 1, 0, arguments, .ctx = context}};
}

/* What they point to must outlast later calls. */
static void any_node_gives_its_parameters(void)
{
    NEEDS_DRIVER(13020);
    CUgraph graph = new_graph();
    unsigned *word = zeroed_words(1), amount = 5;
    CUgraphNodeParams kernel = adding_in(NULL, (void *[]){&word, &amount});
    CUstreamBatchMemOpParams write = {
        .writeValue = {CU_STREAM_MEM_OP_WRITE_VALUE_32, (CUdeviceptr)word, .value = 9}};
    CUgraphNodeParams batch = {.type = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
                               .memOp = {gpu.context, 1, &write}};
    CUgraphNodeParams host = {.type = CU_GRAPH_NODE_TYPE_HOST, .host = {times_ten, &amount}};
    CUgraphNodeParams choice = {
        .type = CU_GRAPH_NODE_TYPE_CONDITIONAL,
        .conditional = {.type = CU_GRAPH_COND_TYPE_IF, .size = 2, .ctx = gpu.context}};
    CHECK(cuGraphConditionalHandleCreate(&choice.conditional.handle, graph, gpu.context, 0, 0));
    kernel = read_back(graph, &kernel);
    batch = read_back(graph, &batch);
    host = read_back(graph, &host);
    CUgraphNodeParams found = read_back(graph, &choice);
    SAME(*(unsigned **)kernel.kernel.kernelParams[0], word);
    SAME(*(unsigned *)kernel.kernel.kernelParams[1], 5);
    SAME(batch.memOp.paramArray->writeValue.value, 9);
    EXPECT(host.host.fn == times_ten && host.host.userData == &amount, "it is another function");
    SAME(found.conditional.phGraph_out[1], choice.conditional.phGraph_out[1]);
}

static void the_newest_forms_heed_a_kernel_nodes_context(void)
{
    NEEDS_DRIVER(13040);
    CUcontext other;
    CHECK(cuCtxCreate(&other, NULL, 0, gpu.device));
    CHECK(cuCtxPopCurrent(NULL));
    CUgraph graph = new_graph();
    CUgraphNode node, ignoring;
    unsigned *word = zeroed_words(1), amount = 3;
    void *arguments[] = {&word, &amount};
    CUgraphNodeParams own = adding_in(gpu.context, arguments), wrong = adding_in(other, arguments);
    FAILS(cuGraphAddNode_v3(&node, graph, NULL, NULL, 0, &wrong), CUDA_ERROR_INVALID_CONTEXT);
    CHECK(cuGraphAddNode_v3(&node, graph, NULL, NULL, 0, &own));
    CHECK(cuGraphAddNode(&ignoring, graph, &node, NULL, 1, &wrong));
    amount = 40;
    FAILS(cuGraphNodeSetParams_v2(node, &wrong), CUDA_ERROR_INVALID_CONTEXT);
    CHECK(cuGraphNodeSetParams_v2(node, &own));
    run(instantiate(graph), NULL);
    SAME(word_at(word), 43);
    CHECK(cuCtxDestroy(other));
}

static void a_stream_has_its_contexts_multiprocessors(void)
{
    NEEDS_DRIVER(13010);
    CUdevResource resource = {0};
    CHECK(cuStreamGetDevResource(new_stream(0), &resource, CU_DEV_RESOURCE_TYPE_SM));
    SAME(resource.sm.smCount, device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
}

/* Each value is followed by a word that must stay as it is. */
static void a_pool_tells_how_it_was_made(void)
{
    NEEDS_DRIVER(13020);
    NEEDS(MEMORY_POOLS_SUPPORTED, 1);
    int count;
    CHECK(cuDeviceGetCount(&count));
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = count - 1},
                                 .maxSize = UINT64_C(8) << 30};
    CUmemoryPool pool;
    CHECK(cuMemPoolCreate(&pool, &properties));
    const int expected[][2] = {{CU_MEMPOOL_ATTR_ALLOCATION_TYPE, CU_MEM_ALLOCATION_TYPE_PINNED},
                               {CU_MEMPOOL_ATTR_LOCATION_TYPE, CU_MEM_LOCATION_TYPE_DEVICE},
                               {CU_MEMPOOL_ATTR_LOCATION_ID, count - 1}};
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        int found[2] = {-7, -7};
        CHECK(cuMemPoolGetAttribute(pool, (CUmemPool_attribute)expected[i][0], found));
        SAME(found[0], expected[i][1]);
        SAME(found[1], -7);
    }
    cuuint64_t most = 0;
    CHECK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_MAX_POOL_SIZE, &most));
    SAME(most, properties.maxSize);
    CHECK(cuMemPoolDestroy(pool));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_function_counts_its_parameters),
        CASE(single_copies_take_attributes),
        CASE(a_host_function_keeps_its_place_in_either_mode),
        CASE(graphs_and_nodes_have_ids),
        CASE(any_node_gives_its_parameters),
        CASE(the_newest_forms_heed_a_kernel_nodes_context),
        CASE(a_stream_has_its_contexts_multiprocessors),
        CASE(a_pool_tells_how_it_was_made),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
