/* Conditional handles, and the nodes that they steer. */
#include <stdlib.h>

#include "host/softgpu/driver/list.h"
#include "host/softgpu/graph/graph.h"

enum {
    BODIES_MAX = 65536
};

void soft_condition_drop(struct soft_condition *condition)
{
    if (!condition || --condition->references)
        return;
    soft_handle_close(SOFT_CONDITION, condition->handle);
    free(condition);
}

bool soft_condition_set(CUcontext context, uint64_t handle, unsigned value)
{
    struct soft_condition *condition = soft_handle_find(SOFT_CONDITION, soft_pointer(handle));
    if (!condition || condition->context != context)
        return false;
    condition->value = value;
    return true;
}

CUresult soft_condition_keep(struct soft_action *action)
{
    const CUDA_CONDITIONAL_NODE_PARAMS *params = &action->params.conditional;
    struct soft_condition *condition =
        soft_handle_find(SOFT_CONDITION, soft_pointer(params->handle));
    unsigned most = params->type == CU_GRAPH_COND_TYPE_WHILE ? 1
                    : params->type == CU_GRAPH_COND_TYPE_IF  ? 2
                                                             : BODIES_MAX;
    struct soft_context *context;
    SOFT_TRY(soft_context_find(params->ctx, &context));
    SOFT_REQUIRE(condition && !condition->has_node && condition->context == context->owner.handle &&
                 params->type <= CU_GRAPH_COND_TYPE_SWITCH && params->size && params->size <= most);
    action->storage = calloc(params->size, sizeof(CUgraph));
    SOFT_NEED_MEMORY(action->storage);
    action->context = condition->context;
    action->condition = condition;
    condition->references++;
    return CUDA_SUCCESS;
}

static CUresult add_body(struct soft_graph *bodies, CUgraph *handle)
{
    struct soft_graph *body = soft_graph_create(true);
    SOFT_NEED_MEMORY(body);
    struct soft_node *holder;
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_GRAPH,
                                .graph = {body->handle, CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE}};
    *handle = body->handle;
    CUresult result = soft_node_add(bodies, NULL, NULL, 0, &params, &holder);
    if (result != CUDA_SUCCESS)
        soft_graph_destroy(body);
    return result;
}

CUresult soft_condition_attach(struct soft_node *node)
{
    struct soft_condition *condition = node->action->condition;
    const struct soft_graph *graph = node->graph;
    while (graph->id != condition->graph_id && graph->parent)
        graph = graph->parent->graph;
    SOFT_REQUIRE(graph->id == condition->graph_id);
    node->child = soft_graph_create(true);
    SOFT_NEED_MEMORY(node->child);
    node->child->parent = node;
    for (unsigned i = 0; i < node->action->params.conditional.size; i++)
        SOFT_TRY(add_body(node->child, (CUgraph *)node->action->storage + i));
    condition->has_node = true;
    return CUDA_SUCCESS;
}

CUresult cuGraphConditionalHandleCreate(CUgraphConditionalHandle *pHandle_out, CUgraph hGraph,
                                        CUcontext ctx, unsigned int defaultLaunchValue,
                                        unsigned int flags)
{
    SOFT_ENTER_GRAPH(graph, hGraph);
    SOFT_REQUIRE(pHandle_out && flags <= CU_GRAPH_COND_ASSIGN_DEFAULT);
    struct soft_context *context;
    SOFT_TRY(soft_context_find(ctx, &context));
    struct soft_condition *condition = malloc(sizeof *condition);
    void *handle = soft_handle_open(SOFT_CONDITION, condition);
    if (!condition || !handle ||
        !SOFT_APPEND(graph->conditions, graph->condition_count, condition)) {
        soft_handle_close(SOFT_CONDITION, handle);
        free(condition);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *condition = (struct soft_condition){.handle = handle,
                                         .references = 1,
                                         .context = context->owner.handle,
                                         .graph_id = graph->id,
                                         .initial = defaultLaunchValue,
                                         .resets = flags};
    *pHandle_out = (uintptr_t)handle;
    return CUDA_SUCCESS;
}
