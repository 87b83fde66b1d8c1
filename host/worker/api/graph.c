/* The calls on graphs that take memory, launch, name a file, or return the driver's own values. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/worker/api/kernel_trace.h"
#include "host/worker/api/virtual.h"
#include "host/worker/core/handles.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/quota/graph_memory.h"
#include "host/worker/quota/quota.h"
#include "host/worker/quota/time_slice.h"
#include "proto/worker_bodies.h"

static CUresult expect_memory(struct vgpu_job *job, const CUmemPoolProps *place, size_t size)
{
    VGPU_CUDA_TRY(vgpu_check_on_device(&place->location, place->allocType));
    return vgpu_graph_memory_expect(job, place->location.id, size);
}

CUresult vgpu_serve_cuGraphAddMemAllocNode(struct vgpu_job *job, CUgraphNode *phGraphNode,
                                           CUgraph hGraph, const CUgraphNode *dependencies,
                                           size_t numDependencies,
                                           CUDA_MEM_ALLOC_NODE_PARAMS *nodeParams,
                                           CUdeviceptr *address)
{
    if (!nodeParams || !address)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(expect_memory(job, &nodeParams->poolProps, nodeParams->bytesize));
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuGraphAddMemAllocNode(phGraphNode, hGraph, dependencies,
                                                          numDependencies, nodeParams)));
    *address = nodeParams->dptr;
    return vgpu_memory_track_of_graph(job, *address, nodeParams->bytesize);
}

/* Only the forms of CUDA 13.4 heed this, and any other node is left to those that all drivers have.
 */
static bool has_function_and_context(const CUgraphNodeParams *params)
{
    return params && params->type == CU_GRAPH_NODE_TYPE_KERNEL && params->kernel.func &&
           params->kernel.ctx;
}

CUresult vgpu_serve_cuGraphNodeSetParams(struct vgpu_job *job, CUgraphNode hNode,
                                         CUgraphNodeParams *nodeParams)
{
    return VGPU_AWAY(job, has_function_and_context(nodeParams)
                              ? vgpu_driver.cuGraphNodeSetParams_v2(hNode, nodeParams)
                              : vgpu_driver.cuGraphNodeSetParams(hNode, nodeParams));
}

CUresult vgpu_serve_vgpuAddKernelNode(struct vgpu_job *job, CUgraphNode *node, CUgraph graph,
                                      const CUgraphNode *dependencies, const CUgraphEdgeData *edges,
                                      size_t count, CUgraphNodeParams *parameters)
{
    if (!parameters || parameters->type != CU_GRAPH_NODE_TYPE_KERNEL)
        return CUDA_ERROR_INVALID_VALUE;
    __auto_type add = has_function_and_context(parameters) ? vgpu_driver.cuGraphAddNode_v3
                                                           : vgpu_driver.cuGraphAddNode;
    return VGPU_AWAY(job, add(node, graph, dependencies, edges, count, parameters));
}

static CUresult note_bodies(struct vgpu_job *job, CUgraphNode real,
                            const CUDA_CONDITIONAL_NODE_PARAMS *params)
{
    struct vgpu_handle *node =
        vgpu_handle_find(job, vgpu_pack_handle(&job->coder, VGPU_NODE, real));
    if (!node)
        return CUDA_ERROR_OUT_OF_MEMORY;
    node->bodies.graphs = params->phGraph_out;
    node->bodies.count = node->bodies.graphs ? params->size : 0;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuGraphNodeGetParams(struct vgpu_job *job, CUgraphNode hNode,
                                         CUgraphNodeParams *nodeParams)
{
    if (!nodeParams)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuGraphNodeGetParams(hNode, nodeParams)));
    return nodeParams->type == CU_GRAPH_NODE_TYPE_CONDITIONAL
               ? note_bodies(job, hNode, &nodeParams->conditional)
               : CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuConditionalBody(struct vgpu_job *job, CUgraphNode node, unsigned int index,
                                        CUgraph *body)
{
    const struct vgpu_handle *handle = vgpu_handle_of(job, VGPU_NODE, node);
    if (!handle || index >= handle->bodies.count || !body)
        return CUDA_ERROR_INVALID_VALUE;
    *body = handle->bodies.graphs[index];
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuExecutableOnDevice(struct vgpu_job *job, CUgraphExec executable,
                                           uint64_t *value)
{
    (void)job;
    if (value)
        *value = (uintptr_t)executable;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuGraphAddNode(struct vgpu_job *job, CUgraphNode *phGraphNode, CUgraph hGraph,
                                   const CUgraphNode *dependencies,
                                   const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                   CUgraphNodeParams *nodeParams, CUdeviceptr *address)
{
    if (!nodeParams || !address)
        return CUDA_ERROR_INVALID_VALUE;
    if (nodeParams->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        VGPU_CUDA_TRY(expect_memory(job, &nodeParams->alloc.poolProps, nodeParams->alloc.bytesize));
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuGraphAddNode(phGraphNode, hGraph, dependencies, dependencyData,
                                                  numDependencies, nodeParams)));
    if (nodeParams->type == CU_GRAPH_NODE_TYPE_CONDITIONAL && phGraphNode)
        return note_bodies(job, *phGraphNode, &nodeParams->conditional);
    if (nodeParams->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return CUDA_SUCCESS;
    *address = nodeParams->alloc.dptr;
    return vgpu_memory_track_of_graph(job, *address, nodeParams->alloc.bytesize);
}

static CUresult print_into(struct vgpu_coder *coder, int file, CUgraph graph, unsigned flags,
                           const char **text)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    VGPU_CUDA_TRY(vgpu_driver.cuGraphDebugDotPrint(graph, path, flags));
    off_t size = lseek(file, 0, SEEK_END);
    char *bytes = vgpu_coder_alloc(coder, (size_t)size + 1, 1);
    if (!bytes || pread(file, bytes, (size_t)size, 0) != size)
        return CUDA_ERROR_OPERATING_SYSTEM;
    *text = bytes;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuGraphDebugDotPrint(struct vgpu_job *job, CUgraph hGraph, unsigned int flags,
                                         const char **text)
{
    if (!text)
        return CUDA_ERROR_INVALID_VALUE;
    int file = memfd_create("vgpu-graph", MFD_CLOEXEC);
    if (file < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    CUresult result = VGPU_AWAY(job, print_into(&job->coder, file, hGraph, flags, text));
    close(file);
    return result;
}

CUresult vgpu_serve_cuDeviceGetGraphMemAttribute(struct vgpu_job *job, CUdevice device,
                                                 CUgraphMem_attribute attr, uint64_t *setting)
{
    return VGPU_AWAY(job, vgpu_driver.cuDeviceGetGraphMemAttribute(device, attr, setting));
}

CUresult vgpu_serve_cuDeviceSetGraphMemAttribute(struct vgpu_job *job, CUdevice device,
                                                 CUgraphMem_attribute attr, uint64_t setting)
{
    return VGPU_AWAY(job, vgpu_driver.cuDeviceSetGraphMemAttribute(device, attr, &setting));
}

CUresult vgpu_serve_cuGraphInstantiateWithFlags(struct vgpu_job *job, CUgraphExec *phGraphExec,
                                                CUgraph hGraph, unsigned long long flags)
{
    VGPU_CUDA_TRY(vgpu_quota_expect_ram(job, 0));
    return VGPU_AWAY(job, vgpu_driver.cuGraphInstantiateWithFlags(phGraphExec, hGraph, flags));
}

CUresult vgpu_serve_cuGraphInstantiateWithParams(struct vgpu_job *job, CUgraphExec *phGraphExec,
                                                 CUgraph hGraph,
                                                 CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams)
{
    CUDA_GRAPH_INSTANTIATE_PARAMS *params = instantiateParams;
    VGPU_CUDA_TRY(vgpu_quota_expect_ram(job, 0));
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuGraphInstantiateWithParams(phGraphExec, hGraph, params)));
    if (!phGraphExec || !params || !(params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD))
        return CUDA_SUCCESS;
    CUresult result = vgpu_graph_memory_admit(job, *phGraphExec, params->hUploadStream);
    if (result == CUDA_SUCCESS)
        return vgpu_graph_memory_note(job, result);
    VGPU_AWAY(job, vgpu_driver.cuGraphExecDestroy(*phGraphExec));
    *phGraphExec = NULL;
    params->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    return result;
}

CUresult vgpu_serve_cuGraphUpload(struct vgpu_job *job, CUgraphExec hGraphExec, CUstream hStream)
{
    VGPU_CUDA_TRY(vgpu_graph_memory_admit(job, hGraphExec, hStream));
    return vgpu_graph_memory_note(job,
                                  VGPU_AWAY(job, vgpu_driver.cuGraphUpload(hGraphExec, hStream)));
}

CUresult vgpu_serve_cuGraphLaunch(struct vgpu_job *job, CUgraphExec hGraphExec, CUstream hStream)
{
    VGPU_CUDA_TRY(vgpu_graph_memory_admit(job, hGraphExec, hStream));
    return vgpu_graph_memory_note(
        job, VGPU_LAUNCH(job, NULL, hStream, vgpu_driver.cuGraphLaunch(hGraphExec, hStream)));
}
