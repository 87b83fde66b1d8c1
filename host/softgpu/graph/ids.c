/* The numbers by which tools know graphs and nodes, as cuGraphDebugDotPrint writes them. */
#include "host/softgpu/graph/graph.h"

CUresult cuGraphGetId(CUgraph hGraph, unsigned int *graphId)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_REQUIRE(graphId);
    *graphId = (unsigned)graph->id;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecGetId(CUgraphExec hGraphExec, unsigned int *graphId)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    SOFT_REQUIRE(graphId);
    *graphId = (unsigned)exec->graph->id;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetContainingGraph(CUgraphNode hNode, CUgraph *phGraph)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(phGraph);
    *phGraph = node->graph->handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetLocalId(CUgraphNode hNode, unsigned int *nodeId)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(nodeId);
    *nodeId = (unsigned)node->index;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetToolsId(CUgraphNode hNode, unsigned long long *toolsNodeId)
{
    SOFT_ENTER_NODE(node, hNode);
    SOFT_REQUIRE(toolsNodeId);
    *toolsNodeId = node->graph->id << 32 | node->index;
    return CUDA_SUCCESS;
}
