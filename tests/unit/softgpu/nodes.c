/* Each kind of node: its parameters read back, change in the graph, and change in an instance. */
#include <sched.h>

#include "tests/unit/softgpu/support.h"

TestSuite(nodes, .timeout = 120);

static CUgraph graph;
static CUgraphNode node;
static CUcontext context;
static uint32_t *words;

static void prepare(void)
{
    context = start("lazy");
    graph = new_graph();
    words = pinned(12);
}

Test(nodes, a_copy)
{
    prepare();
    CUDA_MEMCPY3D kept, copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                                .srcHost = &words[0],
                                .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice = device_memory(8),
                                .WidthInBytes = 4,
                                .Height = 1,
                                .Depth = 1};
    words[1] = 1;
    words[2] = 2;
    OK(cuGraphAddMemcpyNode(&node, graph, NULL, 0, &copy, context));
    copy.srcHost = &words[1];
    OK(cuGraphMemcpyNodeSetParams(node, &copy));
    OK(cuGraphMemcpyNodeGetParams(node, &kept));
    CUgraphExec exec = instantiate(graph);
    OK(cuGraphUpload(exec, NULL));
    run_graph(exec);
    cr_expect(kept.srcHost == &words[1] && word_at(copy.dstDevice) == 1);
    copy.srcHost = &words[2];
    OK(cuGraphExecMemcpyNodeSetParams(exec, node, &copy, context));
    run_graph(exec);
    cr_expect_eq(word_at(copy.dstDevice), 2);
    copy.srcHost = words;
    copy.srcPitch = copy.dstPitch = 4;
    copy.Height = 2;
    INVALID(cuGraphExecMemcpyNodeSetParams(exec, node, &copy, context));
    INVALID(cuGraphMemsetNodeGetParams(node, &(CUDA_MEMSET_NODE_PARAMS){0}));
}

Test(nodes, a_set)
{
    prepare();
    CUDA_MEMSET_NODE_PARAMS kept, fill = {(uintptr_t)words, 0, 5, 4, 1, 1};
    CUgraphNodeParams general = {.type = CU_GRAPH_NODE_TYPE_MEMSET,
                                 .memset = {fill.dst, 0, 7, 4, 2, 1, context}};
    unsigned enabled = 0;
    OK(cuGraphAddMemsetNode(&node, graph, NULL, 0, &fill, context));
    CUgraphExec exec = instantiate(graph);
    OK(cuGraphNodeSetParams(node, &general));
    OK(cuGraphMemsetNodeGetParams(node, &kept));
    cr_expect(kept.value == 7 && kept.width == 2);
    OK(cuGraphMemsetNodeSetParams(node, &fill));
    OK(cuGraphExecNodeSetParams(exec, node, &general));
    OK(cuGraphNodeGetEnabled(exec, node, &enabled));
    run_graph(exec);
    run_graph(instantiate(graph));
    cr_expect(enabled && words[0] == 5 && words[1] == 7);
}

Test(nodes, a_host_function_in_a_child_of_a_clone)
{
    prepare();
    CUDA_HOST_NODE_PARAMS kept, call = {append_nine, &words[0]};
    CUgraph parent = new_graph(), clone, child;
    CUgraphNode nested, twin;
    CUgraphNodeType type;
    OK(cuGraphAddHostNode(&node, graph, NULL, 0, &call));
    OK(cuGraphAddChildGraphNode(&nested, parent, NULL, 0, graph));
    OK(cuGraphClone(&clone, parent));
    INVALID(cuGraphNodeFindInClone(&twin, node, clone));
    OK(cuGraphNodeFindInClone(&twin, nested, clone));
    OK(cuGraphChildGraphNodeGetGraph(twin, &child));
    OK(cuGraphGetNodes(child, &node, &(size_t){1}));
    OK(cuGraphNodeGetType(node, &type));
    call.userData = &words[1];
    OK(cuGraphHostNodeSetParams(node, &call));
    OK(cuGraphHostNodeGetParams(node, &kept));
    CUgraphExec exec = instantiate(clone);
    run_graph(exec);
    call.userData = &words[2];
    OK(cuGraphExecHostNodeSetParams(exec, node, &call));
    run_graph(exec);
    cr_expect(type == CU_GRAPH_NODE_TYPE_HOST && kept.userData == &words[1]);
    cr_expect(words[0] == 0 && words[1] == 9 && words[2] == 9);
}

Test(nodes, a_batch_of_memory_operations)
{
    prepare();
    CUstreamBatchMemOpParams write = {.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                                                     .address = (uintptr_t)words,
                                                     .value = 1}};
    CUDA_BATCH_MEM_OP_NODE_PARAMS kept, batch = {context, 1, &write, 0};
    OK(cuGraphAddBatchMemOpNode(&node, graph, NULL, 0, &batch));
    write.writeValue.value = 2;
    OK(cuGraphBatchMemOpNodeSetParams(node, &batch));
    write.writeValue.value = 3;
    OK(cuGraphBatchMemOpNodeGetParams(node, &kept));
    CUgraphExec exec = instantiate(graph);
    run_graph(exec);
    cr_expect(kept.paramArray->writeValue.value == 2 && *words == 2);
    OK(cuGraphExecBatchMemOpNodeSetParams(exec, node, &batch));
    run_graph(exec);
    cr_expect_eq(*words, 3);
}

Test(nodes, a_wait_and_a_record)
{
    prepare();
    CUevent idle = new_event(), held = new_event(), first = new_event(), second = new_event(),
            kept[2];
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraphNode record, dependent;
    OK(cuGraphAddEventWaitNode(&node, graph, NULL, 0, held));
    OK(cuGraphAddEventRecordNode(&record, graph, &node, 1, second));
    OK(cuGraphEventWaitNodeSetEvent(node, idle));
    OK(cuGraphEventRecordNodeSetEvent(record, first));
    OK(cuGraphEventWaitNodeGetEvent(node, &kept[0]));
    OK(cuGraphEventRecordNodeGetEvent(record, &kept[1]));
    OK(cuGraphNodeGetDependentNodes(node, &dependent, NULL, &(size_t){1}));
    cr_expect(kept[0] == idle && kept[1] == first && dependent == record);
    CUgraphExec exec = instantiate(graph);
    OK(cuStreamWaitValue32(stream, (uintptr_t)words, 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(cuEventRecord(held, stream));
    run_graph(exec);
    OK(cuGraphExecEventWaitNodeSetEvent(exec, node, held));
    OK(cuGraphExecEventRecordNodeSetEvent(exec, record, second));
    OK(cuGraphLaunch(exec, NULL));
    OK(cuEventQuery(first));
    for (int look = 0; look < 200; look++, sched_yield())
        GIVES(cuEventQuery(second), CUDA_ERROR_NOT_READY);
    __atomic_store_n(words, 1, __ATOMIC_RELEASE);
    OK(cuEventSynchronize(second));
}

Test(nodes, an_allocation_and_its_free)
{
    prepare();
    CUDA_MEM_ALLOC_NODE_PARAMS kept,
        wanted = {.poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}},
                  .bytesize = 40};
    CUgraphNode last;
    CUdeviceptr freed;
    uint64_t high;
    OK(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &wanted));
    OK(cuGraphAddMemFreeNode(&last, graph, &node, 1, wanted.dptr));
    OK(cuGraphMemAllocNodeGetParams(node, &kept));
    OK(cuGraphMemFreeNodeGetParams(last, &freed));
    INVALID(cuGraphDestroyNode(last));
    run_graph(instantiate(graph));
    OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &high));
    cr_expect(kept.dptr == wanted.dptr && freed == wanted.dptr && high == 2 << 20);
    OK(cuDeviceGraphMemTrim(0));
    OK(cuDeviceSetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &(uint64_t){0}));
    OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_HIGH, &high));
    cr_expect_eq(high, 0);
}

Test(nodes, a_captured_kernel_keeps_its_streams_priority)
{
    prepare();
    CUfunction nothing = driver_kernel("nothing");
    CUkernelNodeAttrValue value;
    CUstream stream;
    CUgraphExec exec;
    cuuint64_t flags;
    OK(cuStreamCreateWithPriority(&stream, 0, -2));
    OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(launch_one(nothing, stream, NULL, 0));
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphGetNodes(graph, &node, &(size_t){1}));
    OK(cuGraphKernelNodeGetAttribute(node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value));
    OK(cuGraphInstantiate(&exec, graph, CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY));
    OK(cuGraphExecGetFlags(exec, &flags));
    cr_expect(value.priority == -2 && flags == CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY);
}
