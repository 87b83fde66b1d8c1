/* The structs of the calls for one kind of node, as the general one. */
#include "host/softgpu/graph/graph.h"

CUgraphNodeParams soft_kernel_params(const CUDA_KERNEL_NODE_PARAMS *given)
{
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_KERNEL};
    if (given)
        params.kernel = (CUDA_KERNEL_NODE_PARAMS_v3){
            given->func,         given->gridDimX,  given->gridDimY,  given->gridDimZ,
            given->blockDimX,    given->blockDimY, given->blockDimZ, given->sharedMemBytes,
            given->kernelParams, given->extra,     given->kern,      given->ctx};
    return params;
}

CUgraphNodeParams soft_memcpy_params(const CUDA_MEMCPY3D *given, CUcontext context)
{
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_MEMCPY};
    if (given)
        params.memcpy = (CUDA_MEMCPY_NODE_PARAMS){.copyCtx = context, .copyParams = *given};
    return params;
}

CUgraphNodeParams soft_memset_params(const CUDA_MEMSET_NODE_PARAMS *given, CUcontext context)
{
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_MEMSET};
    if (given)
        params.memset = (CUDA_MEMSET_NODE_PARAMS_v2){
            given->dst,   given->pitch,  given->value, given->elementSize,
            given->width, given->height, context};
    return params;
}

CUgraphNodeParams soft_host_params(const CUDA_HOST_NODE_PARAMS *given)
{
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_HOST};
    if (given)
        params.host = (CUDA_HOST_NODE_PARAMS_v2){.fn = given->fn, .userData = given->userData};
    return params;
}

CUgraphNodeParams soft_memop_params(const CUDA_BATCH_MEM_OP_NODE_PARAMS *given)
{
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP};
    if (given)
        params.memOp = (CUDA_BATCH_MEM_OP_NODE_PARAMS_v2){given->ctx, given->count,
                                                          given->paramArray, given->flags};
    return params;
}

CUgraphNodeParams soft_record_params(CUevent event)
{
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_EVENT_RECORD};
    params.eventRecord.event = event;
    return params;
}

CUgraphNodeParams soft_wait_params(CUevent event)
{
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_WAIT_EVENT};
    params.eventWait.event = event;
    return params;
}

CUgraphNodeParams soft_child_params(CUgraph graph)
{
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_GRAPH};
    params.graph.graph = graph;
    return params;
}
