/* Making and running graphs, in programs that have the kernel `add`. */
#ifndef VGPU_TESTS_CUDA_GRAPHS_H
#define VGPU_TESTS_CUDA_GRAPHS_H

#include "tests/cuda/support/add.h"

static inline CUstream capturing_stream(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    return stream;
}

static inline CUgraph new_graph(void)
{
    CUgraph graph;
    CHECK(cuGraphCreate(&graph, 0));
    return graph;
}

static inline CUgraph end_capture(CUstream stream)
{
    CUgraph graph;
    CHECK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static inline CUgraphExec instantiate(CUgraph graph)
{
    CUgraphExec executable;
    CHECK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

/* The executable must outlive its graph. */
static inline CUgraphExec finish_capture(CUstream stream)
{
    CUgraph graph = end_capture(stream);
    CUgraphExec executable = instantiate(graph);
    CHECK(cuGraphDestroy(graph));
    return executable;
}

static inline void run(CUgraphExec executable, CUstream stream)
{
    CHECK(cuGraphLaunch(executable, stream));
    gpu_stream_synchronize(stream);
}

static inline CUDA_KERNEL_NODE_PARAMS adding(void **arguments)
{
    return (CUDA_KERNEL_NODE_PARAMS){kernel_named("add"), 1,    1,    1,   1, 1, 1, 0,
                                     arguments,           NULL, NULL, NULL};
}

static inline CUgraphNode add_adding_node(CUgraph graph, CUgraphNode after, unsigned *word,
                                          unsigned amount)
{
    CUgraphNode node;
    void *arguments[] = {&word, &amount};
    CUDA_KERNEL_NODE_PARAMS params = adding(arguments);
    CHECK(cuGraphAddKernelNode(&node, graph, after ? &after : NULL, after != NULL, &params));
    return node;
}

static inline CUDA_MEMCPY3D copying(void *to, const void *from, size_t size)
{
    return (CUDA_MEMCPY3D){.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .srcDevice = (CUdeviceptr)from,
                           .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                           .dstDevice = (CUdeviceptr)to,
                           .WidthInBytes = size,
                           .Height = 1,
                           .Depth = 1};
}

#endif
