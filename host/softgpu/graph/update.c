/* Changing an executable graph. Launches that have been made keep what they had. */
#include <string.h>

#include "host/softgpu/graph/graph.h"

static bool same_residence(struct soft_residence a, struct soft_residence b)
{
    return a.context_id == b.context_id && a.device == b.device && a.type == b.type;
}

static bool is_linear(const CUDA_MEMCPY3D *copy)
{
    return copy->Height == 1 && copy->Depth == 1;
}

static bool may_become(const CUDA_MEMSET_NODE_PARAMS_v2 *old,
                       const CUDA_MEMSET_NODE_PARAMS_v2 *given)
{
    return old->height == given->height &&
           (old->height == 1 || (old->width == given->width && old->pitch == given->pitch &&
                                 old->elementSize == given->elementSize));
}

static CUgraphExecUpdateResult compare_actions(const struct soft_action *old,
                                               const struct soft_action *given)
{
    CUgraphNodeType type = old->params.type;
    if (type != given->params.type)
        return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL && old->context != given->context)
        return CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE;
    if (old->condition && (old->params.conditional.type != given->params.conditional.type ||
                           old->params.conditional.size != given->params.conditional.size ||
                           old->context != given->context))
        return CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
    if (!same_residence(old->ends[0], given->ends[0]) ||
        !same_residence(old->ends[1], given->ends[1]) ||
        (type == CU_GRAPH_NODE_TYPE_MEMSET &&
         !may_become(&old->params.memset, &given->params.memset)))
        return CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
    return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

struct pairing {
    uint64_t flags;
    CUgraphExecUpdateResultInfo *info;
};

static bool fail(const struct pairing *pairing, CUgraphExecUpdateResult result,
                 const struct soft_node *node, const struct soft_node *from)
{
    *pairing->info = (CUgraphExecUpdateResultInfo){result, node ? node->handle : NULL,
                                                   from ? from->handle : NULL};
    return false;
}

static bool pair_graphs(const struct pairing *pairing, const struct soft_graph *old,
                        const struct soft_graph *given);

static void pair(struct soft_node *old, struct soft_node *given)
{
    old->partner = given;
    given->partner = old;
}

/* `old` has its partner. This gives its dependencies theirs, by the order of the edges. */
static bool pair_dependencies(const struct pairing *pairing, const struct soft_node *old)
{
    const struct soft_node *given = old->partner;
    if (old->in_count != given->in_count)
        return fail(pairing, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, given, NULL);
    for (size_t i = 0; i < old->in_count; i++) {
        struct soft_edge *mine = &old->in[i], *theirs = &given->in[i];
        if (!mine->node->partner && !theirs->node->partner)
            pair(mine->node, theirs->node);
        if (mine->node->partner != theirs->node ||
            memcmp(&mine->data, &theirs->data, sizeof mine->data) != 0)
            return fail(pairing, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, given, theirs->node);
    }
    return true;
}

static bool check_pair(const struct pairing *pairing, const struct soft_node *old)
{
    const struct soft_node *given = old->partner;
    CUgraphExecUpdateResult result = compare_actions(old->action, given->action);
    if (result != CU_GRAPH_EXEC_UPDATE_SUCCESS)
        return fail(pairing, result, given, NULL);
    if (soft_action_check_cluster(given->action, &given->attributes) != CUDA_SUCCESS)
        return fail(pairing, CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, given, NULL);
    if (old->attributes.cooperative != given->attributes.cooperative ||
        (pairing->flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY &&
         old->attributes.shared.priority != given->attributes.shared.priority))
        return fail(pairing, CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED, given, NULL);
    return !old->child || pair_graphs(pairing, old->child, given->child);
}

/* The nodes that nothing depends on are paired as they were added, and the rest from them back. */
static bool pair_graphs(const struct pairing *pairing, const struct soft_graph *old,
                        const struct soft_graph *given)
{
    if (old->count != given->count)
        return fail(pairing, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, NULL, NULL);
    for (size_t i = 0; i < old->count; i++)
        old->nodes[i]->partner = given->nodes[i]->partner = NULL;
    for (size_t i = 0, next = 0; i < given->count; i++) {
        if (given->nodes[i]->out_count)
            continue;
        while (next < old->count && old->nodes[next]->out_count)
            next++;
        if (next == old->count)
            return fail(pairing, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, given->nodes[i],
                        NULL);
        pair(old->nodes[next++], given->nodes[i]);
    }
    for (size_t i = old->count; i--;) {
        if (!old->order[i]->partner)
            return fail(pairing, CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, NULL, NULL);
        if (!pair_dependencies(pairing, old->order[i]) || !check_pair(pairing, old->order[i]))
            return false;
    }
    return true;
}

static void give_action(struct soft_node *node, struct soft_action *action)
{
    action->references++;
    soft_action_drop(node->action);
    node->action = action;
}

static CUresult take_over(struct soft_graph *old, const struct soft_graph *given)
{
    struct soft_holdings before = old->objects;
    old->objects = (struct soft_holdings){0};
    bool copied = soft_holdings_copy(&old->objects, &given->objects);
    soft_holdings_release(&before);
    SOFT_NEED_MEMORY(copied);
    for (size_t i = 0; i < old->count; i++) {
        struct soft_node *node = old->nodes[i];
        give_action(node, node->partner->action);
        node->attributes = node->partner->attributes;
        if (node->child)
            SOFT_TRY(take_over(node->child, node->partner->child));
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphExecUpdate(CUgraphExec hGraphExec, CUgraph hGraph,
                           CUgraphExecUpdateResultInfo *resultInfo)
{
    SOFT_ENTER();
    SOFT_REQUIRE(resultInfo);
    *resultInfo = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_ERROR};
    struct soft_exec *exec = soft_handle_find(SOFT_EXEC, hGraphExec);
    const struct soft_graph *graph = soft_handle_find(SOFT_GRAPH, hGraph);
    SOFT_REQUIRE(exec && graph);
    if (!pair_graphs(&(struct pairing){exec->flags, resultInfo}, exec->graph, graph))
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    SOFT_TRY(take_over(exec->graph, graph));
    resultInfo->result = CU_GRAPH_EXEC_UPDATE_SUCCESS;
    return CUDA_SUCCESS;
}

/* The copy of a node of the graph that was instantiated, which must still be there; or null. */
static struct soft_node *copy_of(const struct soft_graph *graph, CUgraphNode handle)
{
    const struct soft_node *node = soft_handle_find(SOFT_NODE, handle);
    if (!node)
        return NULL;
    if (node->index < graph->count && graph->nodes[node->index]->original == handle)
        return graph->nodes[node->index];
    struct soft_node *copy = NULL;
    for (size_t i = 0; !copy && i < graph->count; i++) {
        if (graph->nodes[i]->original == handle)
            copy = graph->nodes[i];
        else if (graph->nodes[i]->child)
            copy = copy_of(graph->nodes[i]->child, handle);
    }
    return copy;
}

static CUresult set_child(const struct soft_exec *exec, struct soft_node *node, CUgraph handle)
{
    const struct soft_graph *graph = soft_handle_find(SOFT_GRAPH, handle);
    CUgraphExecUpdateResultInfo info;
    SOFT_REQUIRE(graph && pair_graphs(&(struct pairing){exec->flags, &info}, node->child, graph));
    return take_over(node->child, graph);
}

static CUresult set(const struct soft_exec *exec, CUgraphNode handle, CUgraphNodeParams params)
{
    struct soft_node *node = copy_of(exec->graph, handle);
    SOFT_REQUIRE(node && params.type == soft_node_type(node));
    SOFT_REQUIRE(!node->action->condition);
    if (node->child)
        return set_child(exec, node, params.graph.graph);
    if (node->action->memory)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "an allocation or free node can't be changed; update the whole graph");
    SOFT_REQUIRE(params.type != CU_GRAPH_NODE_TYPE_MEMCPY ||
                 (is_linear(&params.memcpy.copyParams) &&
                  is_linear(&node->action->params.memcpy.copyParams)));
    struct soft_action *action;
    SOFT_TRY(soft_action_create(&params, node->attributes.cooperative, &action));
    CUresult result = compare_actions(node->action, action) == CU_GRAPH_EXEC_UPDATE_SUCCESS
                          ? soft_action_check_cluster(action, &node->attributes)
                          : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS)
        give_action(node, action);
    soft_action_drop(action);
    return result;
}

CUresult cuGraphExecNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                  CUgraphNodeParams *nodeParams)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    SOFT_REQUIRE(nodeParams);
    return set(exec, hNode, *nodeParams);
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    return set(exec, hNode, soft_kernel_params(nodeParams));
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_MEMCPY3D *copyParams, CUcontext ctx)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    return set(exec, hNode, soft_memcpy_params(copyParams, ctx));
}

CUresult cuGraphExecMemsetNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                        const CUDA_MEMSET_NODE_PARAMS *memsetParams, CUcontext ctx)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    return set(exec, hNode, soft_memset_params(memsetParams, ctx));
}

CUresult cuGraphExecHostNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                      const CUDA_HOST_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    return set(exec, hNode, soft_host_params(nodeParams));
}

CUresult cuGraphExecBatchMemOpNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                            const CUDA_BATCH_MEM_OP_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    return set(exec, hNode, soft_memop_params(nodeParams));
}

CUresult cuGraphExecEventRecordNodeSetEvent(CUgraphExec hGraphExec, CUgraphNode hNode,
                                            CUevent event)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    return set(exec, hNode, soft_record_params(event));
}

CUresult cuGraphExecEventWaitNodeSetEvent(CUgraphExec hGraphExec, CUgraphNode hNode, CUevent event)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    return set(exec, hNode, soft_wait_params(event));
}

CUresult cuGraphExecChildGraphNodeSetParams(CUgraphExec hGraphExec, CUgraphNode hNode,
                                            CUgraph childGraph)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    return set(exec, hNode, soft_child_params(childGraph));
}

CUresult cuGraphNodeSetEnabled(CUgraphExec hGraphExec, CUgraphNode hNode, unsigned int isEnabled)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    struct soft_node *node = copy_of(exec->graph, hNode);
    SOFT_REQUIRE(node && soft_node_type(node) <= CU_GRAPH_NODE_TYPE_MEMSET);
    node->disabled = !isEnabled;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetEnabled(CUgraphExec hGraphExec, CUgraphNode hNode, unsigned int *isEnabled)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    const struct soft_node *node = copy_of(exec->graph, hNode);
    SOFT_REQUIRE(isEnabled && node && soft_node_type(node) <= CU_GRAPH_NODE_TYPE_MEMSET);
    *isEnabled = !node->disabled;
    return CUDA_SUCCESS;
}
