/* A graph in Graphviz's language. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "host/softgpu/driver/function.h"
#include "host/softgpu/graph/graph.h"

static const struct {
    const char *name;
    unsigned details; /* the flag that asks for them */
} KINDS[] = {
    [CU_GRAPH_NODE_TYPE_KERNEL] = {"KERNEL", CU_GRAPH_DEBUG_DOT_FLAGS_KERNEL_NODE_PARAMS},
    [CU_GRAPH_NODE_TYPE_MEMCPY] = {"MEMCPY", CU_GRAPH_DEBUG_DOT_FLAGS_MEMCPY_NODE_PARAMS},
    [CU_GRAPH_NODE_TYPE_MEMSET] = {"MEMSET", CU_GRAPH_DEBUG_DOT_FLAGS_MEMSET_NODE_PARAMS},
    [CU_GRAPH_NODE_TYPE_HOST] = {"HOST", 0},
    [CU_GRAPH_NODE_TYPE_GRAPH] = {"GRAPH", 0},
    [CU_GRAPH_NODE_TYPE_EMPTY] = {"EMPTY", 0},
    [CU_GRAPH_NODE_TYPE_WAIT_EVENT] = {"WAIT_EVENT", 0},
    [CU_GRAPH_NODE_TYPE_EVENT_RECORD] = {"EVENT_RECORD", 0},
    [CU_GRAPH_NODE_TYPE_MEM_ALLOC] = {"MEM_ALLOC", CU_GRAPH_DEBUG_DOT_FLAGS_MEM_ALLOC_NODE_PARAMS},
    [CU_GRAPH_NODE_TYPE_MEM_FREE] = {"MEM_FREE", CU_GRAPH_DEBUG_DOT_FLAGS_MEM_FREE_NODE_PARAMS},
    [CU_GRAPH_NODE_TYPE_BATCH_MEM_OP] = {"BATCH_MEM_OP",
                                         CU_GRAPH_DEBUG_DOT_FLAGS_BATCH_MEM_OP_NODE_PARAMS},
    [CU_GRAPH_NODE_TYPE_CONDITIONAL] = {"CONDITIONAL", 0},
};

static void print_details(FILE *out, const struct soft_action *action)
{
    const CUDA_KERNEL_NODE_PARAMS_v3 *kernel = &action->params.kernel;
    const CUDA_MEMCPY3D *copy = &action->params.memcpy.copyParams;
    const CUDA_MEMSET_NODE_PARAMS_v2 *fill = &action->params.memset;
    CUgraphNodeType type = action->params.type;
    if (type == CU_GRAPH_NODE_TYPE_KERNEL)
        fprintf(out, "\\ngrid %ux%ux%u, block %ux%ux%u, shared %u", kernel->gridDimX,
                kernel->gridDimY, kernel->gridDimZ, kernel->blockDimX, kernel->blockDimY,
                kernel->blockDimZ, kernel->sharedMemBytes);
    else if (type == CU_GRAPH_NODE_TYPE_MEMCPY)
        fprintf(out, "\\n%zux%zux%zu bytes", copy->WidthInBytes, copy->Height, copy->Depth);
    else if (type == CU_GRAPH_NODE_TYPE_MEMSET)
        fprintf(out, "\\n%zux%zu of 0x%x at 0x%llx", fill->width, fill->height, fill->value,
                fill->dst);
    else if (type == CU_GRAPH_NODE_TYPE_BATCH_MEM_OP)
        fprintf(out, "\\n%u operations", action->params.memOp.count);
    else if (action->memory)
        fprintf(out, "\\n%" PRIu64 " bytes at 0x%" PRIx64, action->memory->size,
                action->memory->base);
}

/* A kernel's name is a PTX identifier, so it needs no quoting. */
static void print_node(FILE *out, const struct soft_node *node, unsigned flags)
{
    CUgraphNodeType type = soft_node_type(node);
    const struct soft_function *function =
        type == CU_GRAPH_NODE_TYPE_KERNEL
            ? soft_handle_find(SOFT_FUNCTION, node->action->params.kernel.func)
            : NULL;
    fprintf(out, "    node_%" PRIu64 "_%zu [label=\"%s", node->graph->id, node->index,
            KINDS[type].name);
    if (function)
        fprintf(out, "\\n%s", function->module->program->functions[function->index].name);
    if (node->child)
        fprintf(out, "\\ngraph %" PRIu64, node->child->id);
    if (flags & (CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE | KINDS[type].details))
        print_details(out, node->action);
    if (flags & (CU_GRAPH_DEBUG_DOT_FLAGS_VERBOSE | CU_GRAPH_DEBUG_DOT_FLAGS_HANDLES))
        fprintf(out, "\\nhandle %p", (void *)node->handle);
    fputs("\"];\n", out);
    for (size_t i = 0; i < node->in_count; i++)
        fprintf(out, "    node_%" PRIu64 "_%zu -> node_%" PRIu64 "_%zu;\n", node->graph->id,
                node->in[i].node->index, node->graph->id, node->index);
}

static void print_graph(FILE *out, const struct soft_graph *graph, unsigned flags)
{
    fprintf(out, "subgraph cluster_%" PRIu64 " {\n    label=\"graph %" PRIu64 "\";\n", graph->id,
            graph->id);
    for (size_t i = 0; i < graph->count; i++)
        print_node(out, graph->nodes[i], flags);
    fputs("}\n", out);
    for (size_t i = 0; i < graph->count; i++)
        if (graph->nodes[i]->child)
            print_graph(out, graph->nodes[i]->child, flags);
}

CUresult cuGraphDebugDotPrint(CUgraph hGraph, const char *path, unsigned int flags)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_REQUIRE(path);
    FILE *out = fopen(path, "we");
    if (out) {
        fputs("digraph dot {\n", out);
        print_graph(out, graph, flags);
        fputs("}\n", out);
        bool written = !ferror(out);
        if (fclose(out) == 0 && written)
            return CUDA_SUCCESS;
    }
    return soft_refuse(CUDA_ERROR_OPERATING_SYSTEM, "can't write %s: %s", path, strerror(errno));
}
