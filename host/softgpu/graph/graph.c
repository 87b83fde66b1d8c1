#include "host/softgpu/graph/graph.h"

#include <stdlib.h>

#include "host/softgpu/driver/list.h"

struct soft_graph *soft_graph_create(bool named)
{
    struct soft_graph *graph = calloc(1, sizeof *graph);
    CUgraph handle = named ? soft_handle_open(SOFT_GRAPH, graph) : NULL;
    if (!graph || (named && !handle)) {
        free(graph);
        return NULL;
    }
    graph->handle = handle;
    graph->id = soft_new_id();
    return graph;
}

struct soft_node *soft_node_create(struct soft_graph *graph, struct soft_action *action)
{
    struct soft_node *node = malloc(sizeof *node);
    CUgraphNode handle = graph->handle ? soft_handle_open(SOFT_NODE, node) : NULL;
    if (!node || (graph->handle && !handle) || !SOFT_APPEND(graph->nodes, graph->count, node)) {
        soft_handle_close(SOFT_NODE, handle);
        free(node);
        return NULL;
    }
    *node = (struct soft_node){
        .handle = handle, .graph = graph, .index = graph->count - 1, .action = action};
    action->references++;
    return node;
}

static void free_node(struct soft_node *node)
{
    soft_handle_close(SOFT_NODE, node->handle);
    soft_action_drop(node->action);
    soft_graph_destroy(node->child);
    free(node->in);
    free(node->out);
    free(node);
}

void soft_node_destroy(struct soft_node *node)
{
    struct soft_graph *graph = node->graph;
    while (node->in_count)
        soft_edge_remove(node->in[node->in_count - 1].node, node);
    while (node->out_count)
        soft_edge_remove(node, node->out[node->out_count - 1].node);
    graph->count--;
    for (size_t i = node->index; i < graph->count; i++) {
        graph->nodes[i] = graph->nodes[i + 1];
        graph->nodes[i]->index = i;
    }
    free_node(node);
}

void soft_graph_destroy(struct soft_graph *graph)
{
    if (!graph)
        return;
    for (size_t i = 0; i < graph->count; i++)
        free_node(graph->nodes[i]);
    soft_handle_close(SOFT_GRAPH, graph->handle);
    soft_holdings_release(&graph->objects);
    for (size_t i = 0; i < graph->condition_count; i++)
        soft_condition_drop(graph->conditions[i]);
    free(graph->conditions);
    free(graph->nodes);
    free(graph->order);
    free(graph);
}

static bool copy_node(struct soft_graph *graph, const struct soft_node *node)
{
    struct soft_node *copy = soft_node_create(graph, node->action);
    if (!copy)
        return false;
    copy->original = node->handle;
    copy->attributes = node->attributes;
    if (node->child && (copy->child = soft_graph_copy(node->child, graph->handle != NULL)))
        copy->child->parent = copy;
    return !node->child || copy->child;
}

struct soft_graph *soft_graph_copy(const struct soft_graph *graph, bool named)
{
    struct soft_graph *copy = soft_graph_create(named);
    bool whole = copy && soft_holdings_copy(&copy->objects, &graph->objects);
    for (size_t i = 0; whole && i < graph->count; i++)
        whole = copy_node(copy, graph->nodes[i]);
    for (size_t i = 0; whole && i < copy->count; i++) {
        const struct soft_node *node = graph->nodes[i];
        for (size_t n = 0; whole && n < node->in_count; n++)
            whole = soft_edge_add(copy->nodes[node->in[n].node->index], copy->nodes[i],
                                  node->in[n].data);
    }
    if (whole)
        return copy;
    soft_graph_destroy(copy);
    return NULL;
}

bool soft_graph_has_memory(const struct soft_graph *graph)
{
    for (size_t i = 0; i < graph->count; i++) {
        const struct soft_node *node = graph->nodes[i];
        if (node->action->memory || (node->child && soft_graph_has_memory(node->child)))
            return true;
    }
    return false;
}

bool soft_graph_is_unique(const struct soft_graph *graph)
{
    for (size_t i = 0; i < graph->count; i++) {
        const struct soft_node *node = graph->nodes[i];
        if (node->action->memory || node->action->condition ||
            (node->child && soft_graph_is_unique(node->child)))
            return true;
    }
    return false;
}

CUresult cuGraphCreate(CUgraph *phGraph, unsigned int flags)
{
    SOFT_ENTER();
    SOFT_REQUIRE(phGraph && flags == 0);
    const struct soft_graph *graph = soft_graph_create(true);
    SOFT_NEED_MEMORY(graph);
    *phGraph = graph->handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_REQUIRE(!graph->parent);
    if (graph->captures)
        return CUDA_ERROR_ILLEGAL_STATE;
    soft_graph_destroy(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphClone(CUgraph *phGraphClone, CUgraph originalGraph)
{
    SOFT_ENTER_GRAPH(graph, originalGraph);
    SOFT_REQUIRE(phGraphClone);
    if (soft_graph_is_unique(graph))
        return soft_refuse(
            CUDA_ERROR_NOT_SUPPORTED,
            "a graph with memory or conditional nodes can't be cloned; build another");
    const struct soft_graph *copy = soft_graph_copy(graph, true);
    SOFT_NEED_MEMORY(copy);
    *phGraphClone = copy->handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeFindInClone(CUgraphNode *phNode, CUgraphNode hOriginalNode,
                                CUgraph hClonedGraph)
{
    SOFT_ENTER_GRAPH(graph, hClonedGraph);
    SOFT_REQUIRE(phNode && soft_handle_find(SOFT_NODE, hOriginalNode));
    for (size_t i = 0; i < graph->count; i++) {
        if (graph->nodes[i]->original == hOriginalNode) {
            *phNode = graph->nodes[i]->handle;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphDestroyNode(CUgraphNode hNode)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(!soft_graph_has_memory(node->graph));
    if (node->graph->captures)
        return CUDA_ERROR_ILLEGAL_STATE;
    soft_node_destroy(node);
    return CUDA_SUCCESS;
}
