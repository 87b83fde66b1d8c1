/* The calls on graphs that allocate, or that name a file or an untyped value. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/worker/memory.h"
#include "proto/worker_bodies.h"

CUresult vgpu_serve_cuGraphAddMemAllocNode(struct vgpu_job *job, CUgraphNode *phGraphNode,
                                           CUgraph hGraph, const CUgraphNode *dependencies,
                                           size_t numDependencies,
                                           CUDA_MEM_ALLOC_NODE_PARAMS *nodeParams,
                                           CUdeviceptr *address)
{
    if (!nodeParams || !address)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuGraphAddMemAllocNode(phGraphNode, hGraph, dependencies,
                                                          numDependencies, nodeParams)));
    *address = nodeParams->dptr;
    return vgpu_memory_track_pooled(job, *address, nodeParams->bytesize);
}

CUresult vgpu_serve_cuGraphAddNode(struct vgpu_job *job, CUgraphNode *phGraphNode, CUgraph hGraph,
                                   const CUgraphNode *dependencies,
                                   const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                   CUgraphNodeParams *nodeParams, CUdeviceptr *address)
{
    if (!nodeParams || !address)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuGraphAddNode(phGraphNode, hGraph, dependencies, dependencyData,
                                                  numDependencies, nodeParams)));
    if (nodeParams->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return CUDA_SUCCESS;
    *address = nodeParams->alloc.dptr;
    return vgpu_memory_track_pooled(job, *address, nodeParams->alloc.bytesize);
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
