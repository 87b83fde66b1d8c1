/* Reading and changing a node's parameters and attributes. */
#include <string.h>

#include "host/softgpu/graph/graph.h"

enum {
    CARVEOUT_MAX = 100
};

static CUresult set(struct soft_node *node, CUgraphNodeParams params)
{
    struct soft_action *action;
    SOFT_REQUIRE(params.type == soft_node_type(node));
    if (node->child || node->action->memory)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "a child, conditional or memory node can't be changed; add a new one");
    SOFT_TRY(soft_action_create(&params, node->attributes.cooperative, &action));
    soft_action_drop(node->action);
    node->action = action;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeSetParams(CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(nodeParams);
    return set(node, *nodeParams);
}

CUresult cuGraphNodeSetParams_v2(CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_TRY(soft_action_check_context(nodeParams));
    return set(node, *nodeParams);
}

CUresult cuGraphKernelNodeSetParams(CUgraphNode hNode, const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    return set(node, soft_kernel_params(nodeParams));
}

CUresult cuGraphMemcpyNodeSetParams(CUgraphNode hNode, const CUDA_MEMCPY3D *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    return set(node, soft_memcpy_params(nodeParams, node->action->context));
}

CUresult cuGraphMemsetNodeSetParams(CUgraphNode hNode, const CUDA_MEMSET_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    return set(node, soft_memset_params(nodeParams, node->action->context));
}

CUresult cuGraphHostNodeSetParams(CUgraphNode hNode, const CUDA_HOST_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    return set(node, soft_host_params(nodeParams));
}

CUresult cuGraphBatchMemOpNodeSetParams(CUgraphNode hNode,
                                        const CUDA_BATCH_MEM_OP_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    return set(node, soft_memop_params(nodeParams));
}

CUresult cuGraphEventRecordNodeSetEvent(CUgraphNode hNode, CUevent event)
{
    SOFT_ENTER_NODE(node, hNode);
    return set(node, soft_record_params(event));
}

CUresult cuGraphEventWaitNodeSetEvent(CUgraphNode hNode, CUevent event)
{
    SOFT_ENTER_NODE(node, hNode);
    return set(node, soft_wait_params(event));
}

CUresult cuGraphNodeGetType(CUgraphNode hNode, CUgraphNodeType *type)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(type);
    *type = soft_node_type(node);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetParams(CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(nodeParams);
    *nodeParams = node->action->params;
    if (nodeParams->type == CU_GRAPH_NODE_TYPE_GRAPH)
        nodeParams->graph.graph = node->child->handle;
    if (nodeParams->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
        nodeParams->conditional.phGraph_out = node->action->storage;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode hNode, CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(nodeParams && soft_node_type(node) == CU_GRAPH_NODE_TYPE_KERNEL);
    const CUDA_KERNEL_NODE_PARAMS_v3 *own = &node->action->params.kernel;
    *nodeParams = (CUDA_KERNEL_NODE_PARAMS){own->func,      own->gridDimX,       own->gridDimY,
                                            own->gridDimZ,  own->blockDimX,      own->blockDimY,
                                            own->blockDimZ, own->sharedMemBytes, own->kernelParams,
                                            own->extra,     own->kern,           own->ctx};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemcpyNodeGetParams(CUgraphNode hNode, CUDA_MEMCPY3D *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(nodeParams && soft_node_type(node) == CU_GRAPH_NODE_TYPE_MEMCPY);
    *nodeParams = node->action->params.memcpy.copyParams;
    return CUDA_SUCCESS;
}

CUresult cuGraphMemsetNodeGetParams(CUgraphNode hNode, CUDA_MEMSET_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(nodeParams && soft_node_type(node) == CU_GRAPH_NODE_TYPE_MEMSET);
    const CUDA_MEMSET_NODE_PARAMS_v2 *own = &node->action->params.memset;
    *nodeParams = (CUDA_MEMSET_NODE_PARAMS){own->dst,         own->pitch, own->value,
                                            own->elementSize, own->width, own->height};
    return CUDA_SUCCESS;
}

CUresult cuGraphHostNodeGetParams(CUgraphNode hNode, CUDA_HOST_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(nodeParams && soft_node_type(node) == CU_GRAPH_NODE_TYPE_HOST);
    const CUDA_HOST_NODE_PARAMS_v2 *own = &node->action->params.host;
    *nodeParams = (CUDA_HOST_NODE_PARAMS){own->fn, own->userData};
    return CUDA_SUCCESS;
}

CUresult cuGraphBatchMemOpNodeGetParams(CUgraphNode hNode,
                                        CUDA_BATCH_MEM_OP_NODE_PARAMS *nodeParams_out)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(nodeParams_out && soft_node_type(node) == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
    const CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 *own = &node->action->params.memOp;
    *nodeParams_out =
        (CUDA_BATCH_MEM_OP_NODE_PARAMS){own->ctx, own->count, own->paramArray, own->flags};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode hNode, CUDA_MEM_ALLOC_NODE_PARAMS *params_out)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(params_out && soft_node_type(node) == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    const CUDA_MEM_ALLOC_NODE_PARAMS_v2 *own = &node->action->params.alloc;
    *params_out = (CUDA_MEM_ALLOC_NODE_PARAMS){own->poolProps, own->accessDescs,
                                               own->accessDescCount, own->bytesize, own->dptr};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode hNode, CUdeviceptr *dptr_out)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(dptr_out && soft_node_type(node) == CU_GRAPH_NODE_TYPE_MEM_FREE);
    *dptr_out = node->action->params.free.dptr;
    return CUDA_SUCCESS;
}

CUresult cuGraphEventRecordNodeGetEvent(CUgraphNode hNode, CUevent *event_out)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(event_out && soft_node_type(node) == CU_GRAPH_NODE_TYPE_EVENT_RECORD);
    *event_out = node->action->params.eventRecord.event;
    return CUDA_SUCCESS;
}

CUresult cuGraphEventWaitNodeGetEvent(CUgraphNode hNode, CUevent *event_out)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(event_out && soft_node_type(node) == CU_GRAPH_NODE_TYPE_WAIT_EVENT);
    *event_out = node->action->params.eventWait.event;
    return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode hNode, CUgraph *phGraph)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(phGraph && soft_node_type(node) == CU_GRAPH_NODE_TYPE_GRAPH);
    *phGraph = node->child->handle;
    return CUDA_SUCCESS;
}

CUresult soft_set_kernel_attribute(struct soft_kernel_attributes *attributes,
                                   CUlaunchAttributeID id, const CUlaunchAttributeValue *value)
{
    switch (id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        attributes->cooperative = value->cooperative;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        SOFT_REQUIRE(value->sharedMemCarveout <= CARVEOUT_MAX);
        attributes->carveout = value->sharedMemCarveout;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        return soft_cluster_set(&attributes->cluster, id, value);
    case CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE:
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, "nodes that kernels update need a real GPU");
    case CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY: /* only for streams */
        return CUDA_ERROR_INVALID_VALUE;
    default:
        return soft_set_stream_attribute(&attributes->shared, id, value);
    }
}

/* A cooperative kernel has to fit on the device, which making its action again checks. */
static CUresult set_attributes(struct soft_node *node, struct soft_kernel_attributes attributes)
{
    SOFT_REQUIRE(soft_node_type(node) == CU_GRAPH_NODE_TYPE_KERNEL);
    if (attributes.cooperative) {
        struct soft_action *trial;
        SOFT_TRY(soft_action_create(&node->action->params, true, &trial));
        soft_action_drop(trial);
    }
    if (attributes.cluster.dims[0])
        SOFT_TRY(soft_action_check_cluster(node->action, &attributes));
    node->attributes = attributes;
    return CUDA_SUCCESS;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode hNode, CUkernelNodeAttrID attr,
                                       const CUkernelNodeAttrValue *value)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(value);
    struct soft_kernel_attributes attributes = node->attributes;
    SOFT_TRY(soft_set_kernel_attribute(&attributes, attr, value));
    return set_attributes(node, attributes);
}

CUresult cuGraphKernelNodeCopyAttributes(CUgraphNode dst, CUgraphNode src)
{
    SOFT_ENTER_NODE(node, dst);
    const struct soft_node *source = soft_handle_find(SOFT_NODE, src);
    SOFT_REQUIRE(source && soft_node_type(source) == CU_GRAPH_NODE_TYPE_KERNEL &&
                 source->action->context == node->action->context);
    return set_attributes(node, source->attributes);
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode hNode, CUkernelNodeAttrID attr,
                                       CUkernelNodeAttrValue *value_out)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(value_out && soft_node_type(node) == CU_GRAPH_NODE_TYPE_KERNEL &&
                 attr != CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY);
    const struct soft_cluster *cluster = &node->attributes.cluster;
    if (attr == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
        value_out->cooperative = node->attributes.cooperative;
    else if (attr == CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        value_out->sharedMemCarveout = node->attributes.carveout;
    else if (attr == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        memcpy(&value_out->clusterDim, cluster->dims, sizeof cluster->dims);
    else if (attr == CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION)
        memcpy(&value_out->preferredClusterDim, cluster->preferred, sizeof cluster->preferred);
    else if (attr == CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
        value_out->clusterSchedulingPolicyPreference = cluster->policy;
    else if (attr == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE)
        *value_out = (CUkernelNodeAttrValue){0};
    else
        return soft_get_stream_attribute(&node->attributes.shared, attr, value_out);
    return CUDA_SUCCESS;
}
