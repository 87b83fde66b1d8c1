/* Instantiating and launching. */
#include <stdlib.h>

#include "host/softgpu/graph/plan.h"

enum {
    FLAGS = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD |
            CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH |
            CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
};

/* Sets the order of the graph and its children. A node's mark counts the edges it still awaits. */
static CUresult sort(struct soft_graph *graph, CUDA_GRAPH_INSTANTIATE_PARAMS *report)
{
    size_t sorted = 0;
    graph->order = calloc(graph->count + 1, sizeof *graph->order);
    SOFT_NEED_MEMORY(graph->order);
    for (size_t i = 0; i < graph->count; i++) {
        struct soft_node *node = graph->nodes[i];
        node->mark = node->in_count;
        if (!node->mark)
            graph->order[sorted++] = node;
        SOFT_TRY(soft_action_check_cluster(node->action, &node->attributes));
        if (node->child)
            SOFT_TRY(sort(node->child, report));
    }
    for (size_t i = 0; i < sorted; i++)
        for (size_t n = 0; n < graph->order[i]->out_count; n++)
            if (--graph->order[i]->out[n].node->mark == 0)
                graph->order[sorted++] = graph->order[i]->out[n].node;
    for (size_t i = 0; i < graph->count; i++) {
        if (graph->nodes[i]->mark) {
            report->result_out = CUDA_GRAPH_INSTANTIATE_INVALID_STRUCTURE;
            report->hErrNode_out = graph->nodes[i]->original;
            return soft_refuse(CUDA_ERROR_INVALID_VALUE, "the graph has a cycle; remove an edge");
        }
    }
    return CUDA_SUCCESS;
}

static bool has_unused_condition(const struct soft_graph *graph)
{
    for (size_t i = 0; i < graph->condition_count; i++)
        if (!graph->conditions[i]->has_node)
            return true;
    for (size_t i = 0; i < graph->count; i++)
        if (graph->nodes[i]->child && has_unused_condition(graph->nodes[i]->child))
            return true;
    return false;
}

static void destroy(struct soft_exec *exec)
{
    soft_handle_close(SOFT_EXEC, exec->handle);
    soft_graph_destroy(exec->graph);
    soft_point_drop(exec->last_launch);
    free(exec);
}

static CUresult instantiate(CUgraphExec *handle, struct soft_graph *graph,
                            CUDA_GRAPH_INSTANTIATE_PARAMS *params)
{
    SOFT_REQUIRE(handle && graph && !(params->flags & ~(uint64_t)FLAGS));
    SOFT_TRY(soft_sticky_fault());
    if (graph->captures)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "launching a graph from a kernel needs a real GPU");
    if (soft_graph_is_unique(graph) &&
        (graph->parent || soft_handle_find(SOFT_EXEC, graph->last_exec)))
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "a graph with memory or conditional nodes can have one instance at a "
                           "time; destroy the other");
    if (has_unused_condition(graph)) {
        params->result_out = CUDA_GRAPH_INSTANTIATE_CONDITIONAL_HANDLE_UNUSED;
        return soft_refuse(CUDA_ERROR_INVALID_VALUE,
                           "a conditional handle has no node; give it one");
    }
    struct soft_stream *stream;
    if (params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        SOFT_TRY(soft_stream_find(params->hUploadStream, &stream));
    struct soft_exec *exec = malloc(sizeof *exec);
    SOFT_NEED_MEMORY(exec);
    *exec =
        (struct soft_exec){.handle = soft_handle_open(SOFT_EXEC, exec),
                           .graph = soft_graph_copy(graph, false),
                           .flags = params->flags & ~(uint64_t)CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD};
    CUresult result =
        exec->handle && exec->graph ? sort(exec->graph, params) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS && (params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD))
        result = soft_graph_memory_reserve(exec->graph);
    if (result == CUDA_SUCCESS)
        *handle = graph->last_exec = exec->handle;
    else
        destroy(exec);
    return result;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_REQUIRE(!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD));
    return instantiate(phGraphExec, graph, &(CUDA_GRAPH_INSTANTIATE_PARAMS){.flags = flags});
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *phGraphExec, CUgraph hGraph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *instantiateParams)
{
    SOFT_ENTER();
    SOFT_REQUIRE(instantiateParams);
    instantiateParams->hErrNode_out = NULL;
    instantiateParams->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    SOFT_TRY(instantiate(phGraphExec, soft_handle_find(SOFT_GRAPH, hGraph), instantiateParams));
    instantiateParams->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    destroy(exec);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecGetFlags(CUgraphExec hGraphExec, cuuint64_t *flags)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    SOFT_REQUIRE(flags);
    *flags = exec->flags;
    return CUDA_SUCCESS;
}

static CUresult follow_last_launch(const struct soft_exec *exec, struct soft_stream *stream)
{
    struct soft_work work = {.manner = SOFT_INSTANT, .after = &exec->last_launch, .after_count = 1};
    return soft_submit(stream, &work, NULL);
}

static void finish_launch(const void *data)
{
    struct soft_holdings objects = *(const struct soft_holdings *)data;
    soft_holdings_release(&objects);
}

/* Marks the end of a launch, even of one that failed on the way, and gives it the objects. */
static CUresult end_launch(CUgraphExec handle, CUstream stream, struct soft_holdings *held)
{
    struct soft_stream *found;
    SOFT_TRY(soft_stream_find(stream, &found));
    struct soft_holdings objects = *held;
    struct soft_work work = {.finish = finish_launch,
                             .data = &objects,
                             .data_size = sizeof objects,
                             .manner = SOFT_INSTANT,
                             .eager = objects.count != 0};
    struct soft_point end = {0};
    *held = (struct soft_holdings){0};
    CUresult result = soft_submit(found, &work, &end);
    struct soft_exec *exec = soft_handle_find(SOFT_EXEC, handle);
    soft_point_drop(exec ? exec->last_launch : end);
    if (exec)
        exec->last_launch = end;
    return result;
}

/* A fault of one of its own kernels is for a later call to report. */
CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    struct soft_stream *stream;
    struct soft_plan *plan = NULL;
    struct soft_holdings objects = {0};
    SOFT_TRY(soft_stream_find(hStream, &stream));
    CUresult result = soft_plan_create(exec, &objects, &plan);
    if (result == CUDA_SUCCESS)
        result = follow_last_launch(exec, stream);
    if (result == CUDA_SUCCESS) {
        result = soft_plan_submit(plan, hStream);
        CUresult ended = end_launch(hGraphExec, hStream, &objects);
        result = result == CUDA_SUCCESS ? ended : result;
    }
    soft_plan_drop(plan);
    soft_holdings_release(&objects);
    return result == soft_sticky_fault() ? CUDA_SUCCESS : result;
}

/* Nothing has to move, so only its memory and its place in the order remain. */
CUresult cuGraphUpload(CUgraphExec hGraphExec, CUstream hStream)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    struct soft_stream *stream;
    SOFT_TRY(soft_stream_find(hStream, &stream));
    SOFT_TRY(soft_graph_memory_reserve(exec->graph));
    return follow_last_launch(exec, stream);
}
