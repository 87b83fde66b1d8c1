/* Edges, and the calls that list nodes and edges. */
#include <string.h>

#include "host/softgpu/driver/list.h"
#include "host/softgpu/graph/graph.h"

static const CUgraphEdgeData PLAIN;

static struct soft_edge *find(struct soft_edge *edges, size_t count, const struct soft_node *node)
{
    for (size_t i = count; i--;)
        if (edges[i].node == node)
            return &edges[i];
    return NULL;
}

static void take_out(struct soft_edge *edges, size_t *count, const struct soft_node *node)
{
    struct soft_edge *edge = find(edges, *count, node);
    if (edge)
        memmove(edge, edge + 1, (--*count - (size_t)(edge - edges)) * sizeof *edge);
}

void soft_edge_remove(struct soft_node *from, struct soft_node *to)
{
    take_out(from->out, &from->out_count, to);
    take_out(to->in, &to->in_count, from);
}

bool soft_edge_add(struct soft_node *from, struct soft_node *to, CUgraphEdgeData data)
{
    if (!SOFT_APPEND(from->out, from->out_count, (struct soft_edge){to, data}))
        return false;
    if (SOFT_APPEND(to->in, to->in_count, (struct soft_edge){from, data}))
        return true;
    from->out_count--;
    return false;
}

bool soft_edge_is_plain(CUgraphEdgeData data)
{
    return memcmp(&data, &PLAIN, sizeof data) == 0;
}

/* Only kernels have other ports, and only two kernels can have a programmatic edge. */
CUresult soft_edge_check(const struct soft_node *from, CUgraphNodeType to, CUgraphEdgeData data)
{
    bool programmatic = data.type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    SOFT_REQUIRE(!data.to_port && data.type <= CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC &&
                 data.from_port <= CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER &&
                 memcmp(data.reserved, PLAIN.reserved, sizeof data.reserved) == 0);
    SOFT_REQUIRE(soft_edge_is_plain(data) || soft_node_type(from) == CU_GRAPH_NODE_TYPE_KERNEL);
    SOFT_REQUIRE(programmatic ? to == CU_GRAPH_NODE_TYPE_KERNEL
                              : data.from_port != CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
    return CUDA_SUCCESS;
}

static struct soft_node *member(const struct soft_graph *graph, CUgraphNode handle)
{
    struct soft_node *node = soft_handle_find(SOFT_NODE, handle);
    return node && node->graph == graph ? node : NULL;
}

CUresult soft_check_dependencies(const struct soft_graph *graph, const CUgraphNode *nodes,
                                 size_t count)
{
    SOFT_REQUIRE(nodes || !count);
    for (size_t i = 0; i < count; i++) {
        struct soft_node *node = member(graph, nodes[i]);
        SOFT_REQUIRE(node);
        node->mark = i;
    }
    /* A node that is there twice has the mark of its last place. */
    for (size_t i = 0; i < count; i++)
        SOFT_REQUIRE(member(graph, nodes[i])->mark == i);
    return CUDA_SUCCESS;
}

static CUresult add(struct soft_node *from, struct soft_node *to, CUgraphEdgeData data)
{
    SOFT_REQUIRE(from && to && from != to && !find(to->in, to->in_count, from));
    SOFT_TRY(soft_edge_check(from, soft_node_type(to), data));
    return soft_edge_add(from, to, data) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuGraphAddDependencies(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *edgeData, size_t numDependencies)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_REQUIRE(!numDependencies || (from && to));
    for (size_t i = 0; i < numDependencies; i++) {
        CUresult result =
            add(member(graph, from[i]), member(graph, to[i]), edgeData ? edgeData[i] : PLAIN);
        if (result == CUDA_SUCCESS)
            continue;
        while (i--)
            soft_edge_remove(member(graph, from[i]), member(graph, to[i]));
        return result;
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphRemoveDependencies(CUgraph hGraph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edgeData, size_t numDependencies)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_REQUIRE(!numDependencies || (from && to && !soft_graph_has_memory(graph)));
    for (size_t i = 0; i < numDependencies; i++) {
        struct soft_node *target = member(graph, to[i]);
        const struct soft_edge *edge =
            target ? find(target->in, target->in_count, member(graph, from[i])) : NULL;
        SOFT_REQUIRE(edge &&
                     memcmp(&edge->data, edgeData ? &edgeData[i] : &PLAIN, sizeof PLAIN) == 0);
    }
    for (size_t i = 0; i < numDependencies; i++)
        soft_edge_remove(member(graph, from[i]), member(graph, to[i]));
    return CUDA_SUCCESS;
}

/* The caller's arrays, any of which may be null, with room for `*room` entries. */
struct listing {
    CUgraphNode *nodes, *targets;
    CUgraphEdgeData *data;
    size_t *room;
    size_t count;
    bool lossy;
};

static void list(struct listing *listing, CUgraphNode node, CUgraphNode target,
                 CUgraphEdgeData data)
{
    size_t at = listing->count++;
    if (!listing->nodes || at >= *listing->room)
        return;
    listing->nodes[at] = node;
    if (listing->targets)
        listing->targets[at] = target;
    if (listing->data)
        listing->data[at] = data;
    else
        listing->lossy |= !soft_edge_is_plain(data);
}

static CUresult finish(struct listing *listing)
{
    size_t count = listing->count;
    SOFT_REQUIRE(!listing->nodes || *listing->room);
    while (listing->nodes && listing->count < *listing->room)
        list(listing, NULL, NULL, PLAIN);
    if (listing->lossy)
        return CUDA_ERROR_LOSSY_QUERY;
    if (!listing->nodes || count < *listing->room)
        *listing->room = count;
    return CUDA_SUCCESS;
}

static CUresult list_nodes(const struct soft_graph *graph, bool roots, struct listing listing)
{
    SOFT_REQUIRE(listing.room);
    for (size_t i = 0; i < graph->count; i++)
        if (!roots || !graph->nodes[i]->in_count)
            list(&listing, graph->nodes[i]->handle, NULL, PLAIN);
    return finish(&listing);
}

static CUresult list_neighbours(const struct soft_edge *edges, size_t count, struct listing listing)
{
    SOFT_REQUIRE(listing.room && (listing.nodes || !listing.data));
    for (size_t i = 0; i < count; i++)
        list(&listing, edges[i].node->handle, NULL, edges[i].data);
    return finish(&listing);
}

CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    return list_nodes(graph, false, (struct listing){.nodes = nodes, .room = numNodes});
}

CUresult cuGraphGetRootNodes(CUgraph hGraph, CUgraphNode *rootNodes, size_t *numRootNodes)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    return list_nodes(graph, true, (struct listing){.nodes = rootNodes, .room = numRootNodes});
}

CUresult cuGraphNodeGetDependencies(CUgraphNode hNode, CUgraphNode *dependencies,
                                    CUgraphEdgeData *edgeData, size_t *numDependencies)
{
    SOFT_ENTER_NODE(node, hNode);
    return list_neighbours(
        node->in, node->in_count,
        (struct listing){.nodes = dependencies, .data = edgeData, .room = numDependencies});
}

CUresult cuGraphNodeGetDependentNodes(CUgraphNode hNode, CUgraphNode *dependentNodes,
                                      CUgraphEdgeData *edgeData, size_t *numDependentNodes)
{
    SOFT_ENTER_NODE(node, hNode);
    return list_neighbours(
        node->out, node->out_count,
        (struct listing){.nodes = dependentNodes, .data = edgeData, .room = numDependentNodes});
}

CUresult cuGraphGetEdges(CUgraph hGraph, CUgraphNode *from, CUgraphNode *to,
                         CUgraphEdgeData *edgeData, size_t *numEdges)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_REQUIRE(numEdges && !from == !to && (from || !edgeData));
    struct listing listing = {.nodes = from, .targets = to, .data = edgeData, .room = numEdges};
    for (size_t i = 0; i < graph->count; i++) {
        const struct soft_node *node = graph->nodes[i];
        for (size_t n = 0; n < node->in_count; n++)
            list(&listing, node->in[n].node->handle, node->handle, node->in[n].data);
    }
    return finish(&listing);
}
