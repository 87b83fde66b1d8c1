/* Graphs and captures. */
#include "tests/gpu_check/driver_questions/question.h"

static CUgraph new_graph(void)
{
    CUgraph graph;
    NEED(cuGraphCreate(&graph, 0));
    return graph;
}

static CUgraphExec instantiate(CUgraph graph)
{
    CUgraphExec exec;
    NEED(cuGraphInstantiate(&exec, graph, 0));
    return exec;
}

static CUgraph of_kernel(CUgraph graph, CUfunction function, const volatile void *word)
{
    CUDA_KERNEL_NODE_PARAMS kernel = {
        function, 1, 1, 1, 1, 1, 1, .kernelParams = (void *[]){&word, &(uint32_t){1}}};
    NEED(cuGraphAddKernelNode(&(CUgraphNode){0}, graph, NULL, 0, &kernel));
    return graph;
}

static CUresult add_allocation(CUgraph graph, CUgraphNode *node, CUdeviceptr *address)
{
    CUDA_MEM_ALLOC_NODE_PARAMS request = {
        .poolProps = {CU_MEM_ALLOCATION_TYPE_PINNED, .location = ON_DEVICE}, .bytesize = 16};
    CUresult result = cuGraphAddMemAllocNode(node, graph, NULL, 0, &request);
    *address = request.dptr;
    return result;
}

static CUresult add_condition(CUgraph graph, CUgraphConditionalNodeType type, unsigned bodies)
{
    CUgraphNodeParams node = {CU_GRAPH_NODE_TYPE_CONDITIONAL,
                              .conditional = {.type = type, .size = bodies, .ctx = context}};
    NEED(cuGraphConditionalHandleCreate(&node.conditional.handle, graph, context, 0, 0));
    return cuGraphAddNode(&(CUgraphNode){0}, graph, NULL, NULL, 0, &node);
}

static void await_word(void *word)
{
    for (int i = 0; i < HOLD_MS && !*(volatile uint32_t *)word; i++)
        pause_ms(1);
    say("%s", yes_or_no(*(volatile uint32_t *)word));
}

QUESTION(graphs, branches, "Does a kernel run while a host node on another branch waits for it?")
{
    CUgraph graph = new_graph();
    CUDA_HOST_NODE_PARAMS host = {await_word, pinned(4)};
    NEED(cuGraphAddHostNode(&(CUgraphNode){0}, graph, NULL, 0, &host));
    NEED(cuGraphLaunch(instantiate(of_kernel(graph, put, host.userData)), NULL));
    NEED(cuCtxSynchronize());
}

QUESTION(graphs, limits,
         "How deep can graphs nest, up to 200, and can a switch have 65,537 bodies?")
{
    CUgraph graph = of_kernel(new_graph(), put, NULL);
    int depth = 0;
    for (; depth < 200; depth++) {
        CUgraph outer = new_graph();
        if (cuGraphAddChildGraphNode(&(CUgraphNode){0}, outer, NULL, 0, graph) != CUDA_SUCCESS)
            break;
        graph = outer;
    }
    say("%d", depth);
    TELL("the switch", add_condition(new_graph(), CU_GRAPH_COND_TYPE_SWITCH, 65537));
}

QUESTION(graphs, copies, "Can a graph with such a node be cloned, or instantiated twice?")
{
    CUgraph graphs[] = {new_graph(), new_graph()};
    NEED(add_allocation(graphs[0], &(CUgraphNode){0}, &(CUdeviceptr){0}));
    NEED(add_condition(graphs[1], CU_GRAPH_COND_TYPE_IF, 1));
    for (int i = 0; i < 2; i++) {
        instantiate(graphs[i]);
        CUresult cloned = cuGraphClone(&(CUgraph){0}, graphs[i]);
        say("%s: %s, %s", i ? "conditional" : "memory", name_of(cloned),
            name_of(cuGraphInstantiate(&(CUgraphExec){0}, graphs[i], 0)));
    }
}

static void say_launch(CUgraphExec exec)
{
    TELL("the launch", cuGraphLaunch(exec, NULL));
    TELL("the synchronize", cuCtxSynchronize());
}

QUESTION(graphs, freed_memory, "What if the memory that a node sets has been freed?")
{
    CUgraph graph = new_graph();
    CUDA_MEMSET_NODE_PARAMS set = {device_memory(4 * MIB), 0, 0, 4, 1, 1};
    NEED(cuGraphAddMemsetNode(&(CUgraphNode){0}, graph, NULL, 0, &set, context));
    CUgraphExec exec = instantiate(graph);
    NEED(cuMemFree(set.dst));
    say_launch(exec);
}

QUESTION(graphs, unloaded_kernel, "What if a node's kernel has been unloaded?")
{
    CUmodule module;
    CUgraphExec exec = instantiate(of_kernel(new_graph(), put, pinned(4)));
    NEED(cuFuncGetModule(&module, put));
    NEED(cuModuleUnload(module));
    say_launch(exec);
}

QUESTION(graphs, nodes_into_no_room, "What does cuGraphGetNodes give for an array with room for 0?")
{
    CUgraph graph = of_kernel(new_graph(), put, NULL);
    say("%s", name_of(cuGraphGetNodes(graph, &(CUgraphNode){0}, &(size_t){0})));
}

QUESTION(graphs, memory_in_use,
         "What is in use after a graph has allocated 16 bytes and freed them?")
{
    CUgraph graph = new_graph();
    CUgraphNode node;
    CUdeviceptr address;
    cuuint64_t used, reserved;
    NEED(add_allocation(graph, &node, &address));
    NEED(cuGraphAddMemFreeNode(&(CUgraphNode){0}, graph, &node, 1, address));
    NEED(cuGraphLaunch(instantiate(graph), NULL));
    NEED(cuCtxSynchronize());
    NEED(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, &used));
    NEED(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved));
    say("%zu KiB used, %zu KiB reserved", (size_t)used >> 10, (size_t)reserved >> 10);
}

static void ignore(CUstream stream, CUresult status, void *data)
{
    (void)stream, (void)status, (void)data;
}

#define CAPTURED(label, call)                                                                      \
    do {                                                                                           \
        NEED(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));                         \
        CUresult result_ = (call);                                                                 \
        bool is_spoilt_ = cuStreamEndCapture(stream, &(CUgraph){0}) != CUDA_SUCCESS;               \
        say("%s: %s%s", label, name_of(result_), is_spoilt_ ? ", spoils it" : "");                 \
    } while (0)

QUESTION(graphs, capturable, "What do these calls give in a stream that captures?")
{
    CUstream stream = new_stream();
    CUgraphExec exec = instantiate(of_kernel(new_graph(), put, NULL));
    CUdeviceptr managed, plain = device_memory(4096);
    CUmemcpyAttributes order = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    NEED(cuMemAllocManaged(&managed, 4096, CU_MEM_ATTACH_GLOBAL));
    CAPTURED("prefetch", cuMemPrefetchAsync(managed, 4096, ON_DEVICE, 0, stream));
    CAPTURED("attach", cuStreamAttachMemAsync(stream, managed, 0, CU_MEM_ATTACH_SINGLE));
    CAPTURED("batch", cuMemcpyBatchAsync(&plain, &managed, &(size_t){4}, 1, &order, &(size_t){0}, 1,
                                         stream));
    CAPTURED("callback", cuStreamAddCallback(stream, ignore, NULL, 0));
    CAPTURED("graph launch", cuGraphLaunch(exec, stream));
    CAPTURED("cuStreamGetId", cuStreamGetId(stream, &(unsigned long long){0}));
}

QUESTION(graphs, event_after_capture, "What does an event give once its capture has ended?")
{
    CUstream stream = new_stream();
    CUevent event = new_event();
    NEED(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    NEED(cuEventRecord(event, stream));
    NEED(cuStreamEndCapture(stream, &(CUgraph){0}));
    TELL("query", cuEventQuery(event));
    TELL("synchronize", cuEventSynchronize(event));
    TELL("wait", cuStreamWaitEvent(stream, event, 0));
}
