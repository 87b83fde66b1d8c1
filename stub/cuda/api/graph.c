/* The calls on graphs that generated code can't serve alone. */
#include <stdio.h>

#include "proto/stub_bodies.h"
#include "stub/cuda/api/kernel_node.h"
#include "stub/cuda/api/node.h"
#include "stub/cuda/core/alias.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/callback_queue.h"
#include "stub/cuda/memory/graph_twin.h"

CUresult vgpu_cuGraphExecDestroy(struct vgpu_call *call, CUgraphExec hGraphExec)
{
    CUgraphExec by_id = vgpu_handle_for(vgpu_alias_resolve(hGraphExec));
    return vgpu_item_destroyed(by_id, vgpu_wait_cuGraphExecDestroy(call, by_id));
}

/* A reply holds only the entries that are in use, and the driver makes the rest null. */
static CUresult clear_rest(CUresult result, CUgraphNode *nodes, size_t room, const size_t *count)
{
    if (result == CUDA_SUCCESS && nodes && count && *count < room)
        memset(nodes + *count, 0, (room - *count) * sizeof(CUgraphNode));
    return result;
}

static size_t room_in(const CUgraphNode *nodes, const size_t *count)
{
    return nodes && count ? *count : 0;
}

CUresult vgpu_cuGraphGetNodes(struct vgpu_call *call, CUgraph hGraph, CUgraphNode *nodes,
                              size_t *numNodes)
{
    size_t room = room_in(nodes, numNodes);
    return clear_rest(vgpu_wait_cuGraphGetNodes(call, hGraph, nodes, numNodes), nodes, room,
                      numNodes);
}

CUresult vgpu_cuGraphGetRootNodes(struct vgpu_call *call, CUgraph hGraph, CUgraphNode *rootNodes,
                                  size_t *numRootNodes)
{
    size_t room = room_in(rootNodes, numRootNodes);
    return clear_rest(vgpu_wait_cuGraphGetRootNodes(call, hGraph, rootNodes, numRootNodes),
                      rootNodes, room, numRootNodes);
}

CUresult vgpu_cuGraphGetEdges(struct vgpu_call *call, CUgraph hGraph, CUgraphNode *from,
                              CUgraphNode *to, CUgraphEdgeData *edgeData, size_t *numEdges)
{
    size_t room = room_in(from ? from : to, numEdges);
    CUresult result = vgpu_wait_cuGraphGetEdges(call, hGraph, from, to, edgeData, numEdges);
    clear_rest(result, from, room, numEdges);
    return clear_rest(result, to, room, numEdges);
}

CUresult vgpu_cuGraphNodeGetDependencies(struct vgpu_call *call, CUgraphNode hNode,
                                         CUgraphNode *dependencies, CUgraphEdgeData *edgeData,
                                         size_t *numDependencies)
{
    size_t room = room_in(dependencies, numDependencies);
    return clear_rest(
        vgpu_wait_cuGraphNodeGetDependencies(call, hNode, dependencies, edgeData, numDependencies),
        dependencies, room, numDependencies);
}

CUresult vgpu_cuGraphNodeGetDependentNodes(struct vgpu_call *call, CUgraphNode hNode,
                                           CUgraphNode *dependentNodes, CUgraphEdgeData *edgeData,
                                           size_t *numDependentNodes)
{
    size_t room = room_in(dependentNodes, numDependentNodes);
    return clear_rest(vgpu_wait_cuGraphNodeGetDependentNodes(call, hNode, dependentNodes, edgeData,
                                                             numDependentNodes),
                      dependentNodes, room, numDependentNodes);
}

static CUresult add_graph_memory(struct vgpu_call *call, CUdeviceptr address, size_t size,
                                 CUdeviceptr *out)
{
    call->host->has_graph_memory = true;
    *out = address;
    return vgpu_memory_add(call,
                           &(struct vgpu_place){.kind = VGPU_POOLED, .span = {address, size}});
}

CUresult vgpu_cuGraphAddMemAllocNode(struct vgpu_call *call, CUgraphNode *phGraphNode,
                                     CUgraph hGraph, const CUgraphNode *dependencies,
                                     size_t numDependencies, CUDA_MEM_ALLOC_NODE_PARAMS *nodeParams)
{
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuGraphAddMemAllocNode(call, phGraphNode, hGraph, dependencies,
                                                   numDependencies, nodeParams, &address));
    return add_graph_memory(call, address, nodeParams->bytesize, &nodeParams->dptr);
}

CUresult vgpu_cuGraphAddNode(struct vgpu_call *call, CUgraphNode *phGraphNode, CUgraph hGraph,
                             const CUgraphNode *dependencies, const CUgraphEdgeData *dependencyData,
                             size_t numDependencies, CUgraphNodeParams *nodeParams)
{
    if (!nodeParams)
        return CUDA_ERROR_INVALID_VALUE;
    if (nodeParams->type == CU_GRAPH_NODE_TYPE_KERNEL)
        return vgpu_kernel_node_add(call, phGraphNode, hGraph, dependencies, dependencyData,
                                    numDependencies, nodeParams);
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuGraphAddNode(call, phGraphNode, hGraph, dependencies, dependencyData,
                                           numDependencies, nodeParams, &address));
    if (nodeParams->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
        return vgpu_node_fetch_bodies(call, *phGraphNode, &nodeParams->conditional);
    if (nodeParams->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return CUDA_SUCCESS;
    return add_graph_memory(call, address, nodeParams->alloc.bytesize, &nodeParams->alloc.dptr);
}

CUresult vgpu_cuGraphAddNode_v3(struct vgpu_call *call, CUgraphNode *phGraphNode, CUgraph hGraph,
                                const CUgraphNode *dependencies,
                                const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                CUgraphNodeParams *nodeParams)
{
    return vgpu_cuGraphAddNode(call, phGraphNode, hGraph, dependencies, dependencyData,
                               numDependencies, nodeParams);
}

static CUresult instantiated(struct vgpu_call *call, CUgraphExec *executable, CUgraph graph,
                             uint64_t flags, CUresult result)
{
    VGPU_CUDA_TRY(result);
    if (executable)
        vgpu_kernel_nodes_instantiated(*executable, graph);
    if (!executable || !(flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH))
        return CUDA_SUCCESS;
    uint64_t value = 0;
    VGPU_CUDA_TRY(vgpu_wait_vgpuExecutableOnDevice(call, *executable, &value));
    return vgpu_alias_create(executable, value);
}

CUresult vgpu_cuGraphInstantiateWithFlags(struct vgpu_call *call, CUgraphExec *phGraphExec,
                                          CUgraph hGraph, unsigned long long flags)
{
    return instantiated(call, phGraphExec, hGraph, flags,
                        vgpu_wait_cuGraphInstantiateWithFlags(call, phGraphExec, hGraph, flags));
}

CUresult vgpu_cuGraphInstantiateWithParams(struct vgpu_call *call, CUgraphExec *phGraphExec,
                                           CUgraph hGraph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams)
{
    if (!instantiateParams)
        return CUDA_ERROR_INVALID_VALUE;
    /* Its outputs may hold anything on the way in. */
    CUDA_GRAPH_INSTANTIATE_PARAMS params = {instantiateParams->flags, NULL, NULL,
                                            CUDA_GRAPH_INSTANTIATE_ERROR};
    if (params.flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        params.hUploadStream = instantiateParams->hUploadStream;
    CUresult result = vgpu_wait_cuGraphInstantiateWithParams(call, phGraphExec, hGraph, &params);
    instantiateParams->hErrNode_out = params.hErrNode_out;
    instantiateParams->result_out = params.result_out;
    return instantiated(call, phGraphExec, hGraph, params.flags, result);
}

CUresult vgpu_cuGraphInstantiate(struct vgpu_call *call, CUgraphExec *phGraphExec, CUgraph hGraph,
                                 CUgraphNode *phErrorNode, char *logBuffer, size_t bufferSize)
{
    CUDA_GRAPH_INSTANTIATE_PARAMS params = {0};
    CUresult result = vgpu_cuGraphInstantiateWithParams(call, phGraphExec, hGraph, &params);
    if (phErrorNode)
        *phErrorNode = params.hErrNode_out;
    if (logBuffer && bufferSize)
        *logBuffer = '\0';
    return result;
}

CUresult vgpu_cuGraphExecUpdate_old(struct vgpu_call *call, CUgraphExec hGraphExec, CUgraph hGraph,
                                    CUgraphNode *hErrorNode_out,
                                    CUgraphExecUpdateResult *updateResult_out)
{
    CUgraphExecUpdateResultInfo info = {.result = CU_GRAPH_EXEC_UPDATE_ERROR};
    CUresult result = vgpu_wait_cuGraphExecUpdate(call, hGraphExec, hGraph, &info);
    if (hErrorNode_out)
        *hErrorNode_out = info.errorNode;
    if (updateResult_out)
        *updateResult_out = info.result;
    return result;
}

/* The fence comes first: a callback that ends without seeing it has written before the push. */
static CUresult prepare_launch(struct vgpu_call *call, uint64_t graph, uint64_t *fence)
{
    VGPU_CUDA_TRY(vgpu_callbacks_begin_graph(call, graph, fence));
    VGPU_CUDA_TRY(vgpu_graph_twins_push(call, graph));
    return vgpu_twin_before_kernel(call);
}

static CUresult launch(struct vgpu_call *call, CUgraphExec hGraphExec, CUstream hStream)
{
    uint64_t fence = 0;
    CUresult result = vgpu_stream_is_capturing(call, hStream)
                          ? CUDA_SUCCESS
                          : prepare_launch(call, vgpu_alias_resolve(hGraphExec), &fence);
    /* One that allocates fails if its memory is still in use, or can't be had. */
    struct vgpu_send send = {.must_wait = call->host->has_graph_memory};
    return vgpu_callbacks_end_graph(
        call, fence, hStream,
        result ? result : vgpu_post_cuGraphLaunch(call, hGraphExec, hStream, send));
}

/* A graph twin is read until the host is next idle, so that must not be before the launch is
 * queued. */
CUresult vgpu_cuGraphLaunch(struct vgpu_call *call, CUgraphExec hGraphExec, CUstream hStream)
{
    if (!vgpu_graph_twins_exist())
        return launch(call, hGraphExec, hStream);
    struct vgpu_twin_work *work = &vgpu_call_host(call)->twin_work;
    work->contexts++;
    CUresult result = launch(call, hGraphExec, hStream);
    vgpu_twin_work_end(work);
    return result;
}

/* The file is the client's. */
CUresult vgpu_cuGraphDebugDotPrint(struct vgpu_call *call, CUgraph hGraph, const char *path,
                                   unsigned int flags)
{
    if (!path)
        return CUDA_ERROR_INVALID_VALUE;
    const char *text = NULL;
    VGPU_CUDA_TRY(vgpu_wait_cuGraphDebugDotPrint(call, hGraph, flags, &text));
    FILE *file = fopen(path, "we");
    if (!file)
        return CUDA_ERROR_OPERATING_SYSTEM;
    bool written = fputs(text ? text : "", file) >= 0;
    return fclose(file) == 0 && written ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult vgpu_cuDeviceGetGraphMemAttribute(struct vgpu_call *call, CUdevice device,
                                           CUgraphMem_attribute attr, void *value)
{
    return vgpu_wait_cuDeviceGetGraphMemAttribute(call, device, attr, value);
}

CUresult vgpu_cuDeviceSetGraphMemAttribute(struct vgpu_call *call, CUdevice device,
                                           CUgraphMem_attribute attr, void *value)
{
    if (!value)
        return CUDA_ERROR_INVALID_VALUE;
    return vgpu_wait_cuDeviceSetGraphMemAttribute(call, device, attr, *(const uint64_t *)value);
}
