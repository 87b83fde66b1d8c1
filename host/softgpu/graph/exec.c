/* Instantiating and launching. A launch puts the nodes into its stream one by one, in an order that
 * their edges allow. */
#include <stdlib.h>

#include "host/softgpu/driver/list.h"
#include "host/softgpu/graph/graph.h"

enum {
    FLAGS = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH | CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD |
            CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH |
            CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
};

/* One launch. It has its own references, since the graph may change while the lock is let go. */
struct plan {
    struct step {
        struct soft_action *action;
        bool cooperative;
    } * steps;
    size_t count;
    struct soft_holdings objects;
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
    if (soft_graph_has_memory(graph) &&
        (graph->parent || soft_handle_find(SOFT_EXEC, graph->last_exec)))
        return soft_refuse(
            CUDA_ERROR_NOT_SUPPORTED,
            "a graph that allocates or frees can have one instance at a time; destroy the other");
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

/* What can be known to fail is refused before any of the graph is in the stream. */
static CUresult check_step(const struct soft_action *action, uint64_t flags)
{
    const CUgraphNodeParams *params = &action->params;
    struct soft_residence ends[2];
    switch (params->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return soft_handle_find(SOFT_FUNCTION, params->kernel.func) ? CUDA_SUCCESS
                                                                    : CUDA_ERROR_INVALID_HANDLE;
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return soft_copy_check(&params->memcpy.copyParams, ends);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return soft_fill_check(&params->memset, ends);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        SOFT_REQUIRE(action->memory->freed ||
                     flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        return CUDA_SUCCESS;
    default:
        return CUDA_SUCCESS;
    }
}

static CUresult extend_plan(struct plan *plan, const struct soft_graph *graph, uint64_t flags)
{
    SOFT_NEED_MEMORY(soft_holdings_copy(&plan->objects, &graph->objects));
    for (size_t i = 0; i < graph->count; i++) {
        const struct soft_node *node = graph->order[i];
        if (node->child)
            SOFT_TRY(extend_plan(plan, node->child, flags));
        if (node->child || node->disabled)
            continue;
        SOFT_TRY(check_step(node->action, flags));
        SOFT_NEED_MEMORY(SOFT_APPEND(plan->steps, plan->count,
                                     (struct step){node->action, node->attributes.cooperative}));
        node->action->references++;
    }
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
static CUresult end_launch(CUgraphExec handle, CUstream stream, struct plan *plan)
{
    struct soft_stream *found;
    SOFT_TRY(soft_stream_find(stream, &found));
    struct soft_holdings objects = plan->objects;
    struct soft_work work = {.finish = finish_launch,
                             .data = &objects,
                             .data_size = sizeof objects,
                             .manner = SOFT_INSTANT,
                             .eager = objects.count != 0};
    struct soft_point end = {0};
    plan->objects = (struct soft_holdings){0};
    CUresult result = soft_submit(found, &work, &end);
    struct soft_exec *exec = soft_handle_find(SOFT_EXEC, handle);
    soft_point_drop(exec ? exec->last_launch : end);
    if (exec)
        exec->last_launch = end;
    return result;
}

static CUresult replay(const struct plan *plan, CUstream handle)
{
    for (size_t i = 0; i < plan->count; i++) {
        struct soft_stream *stream;
        SOFT_TRY(soft_stream_find(handle, &stream));
        SOFT_TRY(soft_action_replay(plan->steps[i].action, plan->steps[i].cooperative, stream));
    }
    return CUDA_SUCCESS;
}

/* A fault of one of its own kernels is for a later call to report. */
CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    struct soft_stream *stream;
    struct plan plan = {0};
    SOFT_TRY(soft_stream_find(hStream, &stream));
    CUresult result = extend_plan(&plan, exec->graph, exec->flags);
    if (result == CUDA_SUCCESS)
        result = follow_last_launch(exec, stream);
    if (result == CUDA_SUCCESS) {
        result = replay(&plan, hStream);
        CUresult ended = end_launch(hGraphExec, hStream, &plan);
        result = result == CUDA_SUCCESS ? ended : result;
    }
    for (size_t i = 0; i < plan.count; i++)
        soft_action_drop(plan.steps[i].action);
    free(plan.steps);
    soft_holdings_release(&plan.objects);
    return result == soft_sticky_fault() ? CUDA_SUCCESS : result;
}

/* Nothing has to move, so only its place in the order remains. */
CUresult cuGraphUpload(CUgraphExec hGraphExec, CUstream hStream)
{
    SOFT_ENTER_EXEC(exec, hGraphExec);
    struct soft_stream *stream;
    SOFT_TRY(soft_stream_find(hStream, &stream));
    return follow_last_launch(exec, stream);
}
