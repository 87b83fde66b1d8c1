/* Adding nodes. */
#include "host/softgpu/graph/graph.h"

static unsigned height_of(const struct soft_graph *graph)
{
    unsigned most = 0;
    for (size_t i = 0; i < graph->count; i++) {
        unsigned height = graph->nodes[i]->child ? height_of(graph->nodes[i]->child) : 0;
        most = height > most ? height : most;
    }
    return most + 1;
}

static CUresult adopt_child(struct soft_node *node)
{
    const CUDA_CHILD_GRAPH_NODE_PARAMS *params = &node->action->params.graph;
    struct soft_graph *child = soft_handle_find(SOFT_GRAPH, params->graph);
    bool moves = params->ownership == CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE;
    SOFT_REQUIRE(child && child != node->graph &&
                 params->ownership <= CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE);
    SOFT_REQUIRE(!moves || (!child->parent && !child->captures));
    unsigned levels = height_of(child);
    for (const struct soft_node *above = node; above; above = above->graph->parent, levels++)
        SOFT_REQUIRE(above->graph != child);
    if (levels > SOFT_NESTING_MAX)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, "graphs nest more than %d deep; flatten some",
                           SOFT_NESTING_MAX);
    if (!moves && soft_graph_is_unique(child))
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "a graph with memory or conditional nodes can't be copied; move it");
    node->child = moves ? child : soft_graph_copy(child, true);
    SOFT_NEED_MEMORY(node->child);
    node->child->parent = node;
    return CUDA_SUCCESS;
}

/* Memory is freed once in the graph that allocates it, or else once in each of any others. */
static CUresult claim_free(const struct soft_node *node)
{
    struct soft_region *memory = node->action->memory;
    bool inside = memory->graph_id == node->graph->id;
    SOFT_REQUIRE(!memory->freed_inside && !(inside && memory->freed_outside));
    for (size_t i = 0; !inside && i < node->index; i++)
        SOFT_REQUIRE(node->graph->nodes[i]->action->memory != memory);
    *(inside ? &memory->freed_inside : &memory->freed_outside) = true;
    return CUDA_SUCCESS;
}

static CUresult complete(struct soft_node *node, const CUgraphNode *dependencies,
                         const CUgraphEdgeData *data, size_t count)
{
    CUgraphNodeType type = soft_node_type(node);
    for (size_t i = 0; i < count; i++) {
        struct soft_node *from = soft_handle_find(SOFT_NODE, dependencies[i]);
        CUgraphEdgeData edge = data ? data[i] : (CUgraphEdgeData){0};
        SOFT_TRY(soft_edge_check(from, type, edge));
        SOFT_NEED_MEMORY(soft_edge_add(from, node, edge));
    }
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        node->action->memory->graph_id = node->graph->id;
    if (type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return claim_free(node);
    if (type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
        return soft_condition_attach(node);
    return type == CU_GRAPH_NODE_TYPE_GRAPH ? adopt_child(node) : CUDA_SUCCESS;
}

static CUresult check_fit_for_body(const struct soft_graph *graph, CUgraphNodeType type)
{
    if (type <= CU_GRAPH_NODE_TYPE_MEMSET || type == CU_GRAPH_NODE_TYPE_GRAPH ||
        type == CU_GRAPH_NODE_TYPE_EMPTY || type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
        return CUDA_SUCCESS;
    for (const struct soft_node *above = graph->parent; above; above = above->graph->parent)
        if (above->action->condition)
            return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                               "a conditional node's body can only launch, copy and set; put node "
                               "type %d outside it",
                               type);
    return CUDA_SUCCESS;
}

CUresult soft_node_add(struct soft_graph *graph, const CUgraphNode *dependencies,
                       const CUgraphEdgeData *data, size_t count, CUgraphNodeParams *params,
                       struct soft_node **node)
{
    struct soft_action *action;
    bool allocates = params->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    if (graph->parent && (allocates || params->type == CU_GRAPH_NODE_TYPE_MEM_FREE))
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "a child graph can't get a node that allocates or frees; add it before "
                           "the graph is moved");
    SOFT_TRY(check_fit_for_body(graph, params->type));
    SOFT_TRY(soft_check_dependencies(graph, dependencies, count));
    SOFT_TRY(soft_action_create(params, false, &action));
    *node = soft_node_create(graph, action);
    soft_action_drop(action);
    SOFT_NEED_MEMORY(*node);
    CUresult result = complete(*node, dependencies, data, count);
    if (result != CUDA_SUCCESS)
        soft_node_destroy(*node);
    else if (allocates)
        params->alloc.dptr = (*node)->action->params.alloc.dptr;
    else if (params->type == CU_GRAPH_NODE_TYPE_CONDITIONAL)
        params->conditional.phGraph_out = (*node)->action->storage;
    return result;
}

static CUresult add(CUgraphNode *handle, struct soft_graph *graph, const CUgraphNode *dependencies,
                    const CUgraphEdgeData *data, size_t count, CUgraphNodeParams *params)
{
    struct soft_node *node;
    SOFT_REQUIRE(handle && params);
    SOFT_TRY(soft_node_add(graph, dependencies, data, count, params, &node));
    *handle = node->handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(CUgraphNode *phGraphNode, CUgraph hGraph, const CUgraphNode *dependencies,
                        const CUgraphEdgeData *dependencyData, size_t numDependencies,
                        CUgraphNodeParams *nodeParams)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    return add(phGraphNode, graph, dependencies, dependencyData, numDependencies, nodeParams);
}

CUresult cuGraphAddNode_v3(CUgraphNode *phGraphNode, CUgraph hGraph,
                           const CUgraphNode *dependencies, const CUgraphEdgeData *dependencyData,
                           size_t numDependencies, CUgraphNodeParams *nodeParams)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_TRY(soft_action_check_context(nodeParams));
    return add(phGraphNode, graph, dependencies, dependencyData, numDependencies, nodeParams);
}

CUresult cuGraphAddKernelNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                              const CUgraphNode *dependencies, size_t numDependencies,
                              const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = soft_kernel_params(nodeParams);
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddMemcpyNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                              const CUgraphNode *dependencies, size_t numDependencies,
                              const CUDA_MEMCPY3D *copyParams, CUcontext ctx)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = soft_memcpy_params(copyParams, ctx);
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddMemsetNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                              const CUgraphNode *dependencies, size_t numDependencies,
                              const CUDA_MEMSET_NODE_PARAMS *memsetParams, CUcontext ctx)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = soft_memset_params(memsetParams, ctx);
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddHostNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                            const CUgraphNode *dependencies, size_t numDependencies,
                            const CUDA_HOST_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = soft_host_params(nodeParams);
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddBatchMemOpNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                                  const CUgraphNode *dependencies, size_t numDependencies,
                                  const CUDA_BATCH_MEM_OP_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = soft_memop_params(nodeParams);
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddEventRecordNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                                   const CUgraphNode *dependencies, size_t numDependencies,
                                   CUevent event)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = soft_record_params(event);
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddEventWaitNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                                 const CUgraphNode *dependencies, size_t numDependencies,
                                 CUevent event)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = soft_wait_params(event);
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddChildGraphNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                                  const CUgraphNode *dependencies, size_t numDependencies,
                                  CUgraph childGraph)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = soft_child_params(childGraph);
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddEmptyNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                             const CUgraphNode *dependencies, size_t numDependencies)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_EMPTY};
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                               const CUgraphNode *dependencies, size_t numDependencies,
                               CUdeviceptr dptr)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .free = {dptr}};
    return add(phGraphNode, graph, dependencies, NULL, numDependencies, &params);
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *phGraphNode, CUgraph hGraph,
                                const CUgraphNode *dependencies, size_t numDependencies,
                                CUDA_MEM_ALLOC_NODE_PARAMS *nodeParams)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_REQUIRE(nodeParams);
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC,
                                .alloc = {nodeParams->poolProps, nodeParams->accessDescs,
                                          nodeParams->accessDescCount, nodeParams->bytesize, 0}};
    SOFT_TRY(add(phGraphNode, graph, dependencies, NULL, numDependencies, &params));
    nodeParams->dptr = params.alloc.dptr;
    return CUDA_SUCCESS;
}
