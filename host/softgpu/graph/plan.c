#include "host/softgpu/graph/plan.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/callback.h"
#include "host/softgpu/driver/list.h"

struct sequence {
    struct step {
        struct soft_action *action;
        bool cooperative;
        struct sequence *bodies; /* of a conditional node */
    } * steps;
    size_t count;
};

/* Conditional nodes use it while they run. They end without the lock, so if one of them has the
 * last reference, the callback thread destroys it. */
struct soft_plan {
    struct soft_callback cleanup;
    atomic_uint references;
    uint64_t flags;
    bool has_conditions;
    struct sequence main;
};

struct queued {
    struct soft_plan *plan;
    const struct step *step;
};

static size_t body_count(const struct step *step)
{
    return step->bodies ? step->action->params.conditional.size : 0;
}

static void sequence_fini(struct sequence *sequence)
{
    for (size_t i = 0; i < sequence->count; i++) {
        struct step *step = &sequence->steps[i];
        for (size_t body = 0; body < body_count(step); body++)
            sequence_fini(&step->bodies[body]);
        free(step->bodies);
        soft_action_drop(step->action);
    }
    free(sequence->steps);
}

static void destroy(struct soft_plan *plan)
{
    sequence_fini(&plan->main);
    free(plan);
}

static void clean_up(struct soft_callback *callback)
{
    soft_lock();
    destroy(VGPU_OWNER(callback, struct soft_plan, cleanup));
    soft_unlock();
}

void soft_plan_drop(struct soft_plan *plan)
{
    if (plan && --plan->references == 0)
        destroy(plan);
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

static CUresult extend(struct soft_plan *plan, struct sequence *sequence,
                       const struct soft_graph *graph, struct soft_holdings *objects)
{
    SOFT_NEED_MEMORY(soft_holdings_copy(objects, &graph->objects));
    for (size_t i = 0; i < graph->count; i++) {
        const struct soft_node *node = graph->order[i];
        bool is_child = soft_node_type(node) == CU_GRAPH_NODE_TYPE_GRAPH;
        if (is_child)
            SOFT_TRY(extend(plan, sequence, node->child, objects));
        if (is_child || node->disabled)
            continue;
        SOFT_TRY(check_step(node->action, plan->flags));
        SOFT_NEED_MEMORY(
            SOFT_APPEND(sequence->steps, sequence->count,
                        (struct step){node->action, node->attributes.cooperative, NULL}));
        node->action->references++;
        if (!node->action->condition)
            continue;
        plan->has_conditions = true;
        struct step *step = &sequence->steps[sequence->count - 1];
        step->bodies = calloc(node->child->count, sizeof *step->bodies);
        SOFT_NEED_MEMORY(step->bodies);
        for (size_t body = 0; body < node->child->count; body++)
            SOFT_TRY(extend(plan, &step->bodies[body], node->child->nodes[body]->child, objects));
    }
    return CUDA_SUCCESS;
}

CUresult soft_plan_create(const struct soft_exec *exec, struct soft_holdings *objects,
                          struct soft_plan **plan)
{
    *plan = malloc(sizeof **plan);
    SOFT_NEED_MEMORY(*plan);
    **plan = (struct soft_plan){.cleanup.run = clean_up, .references = 1, .flags = exec->flags};
    SOFT_TRY(extend(*plan, &(*plan)->main, exec->graph, objects));
    return (*plan)->has_conditions ? soft_callbacks_start() : CUDA_SUCCESS;
}

static void finish_queued(const void *data)
{
    struct soft_plan *plan = ((const struct queued *)data)->plan;
    if (--plan->references == 0)
        soft_callback_post(&plan->cleanup);
}

static CUresult submit(struct soft_stream *stream, struct queued queued,
                       void (*run)(const void *data, const void *bytes, struct soft_runner *runner))
{
    struct soft_work work = {
        .run = run, .finish = finish_queued, .data = &queued, .data_size = sizeof queued};
    queued.plan->references++;
    return soft_submit(stream, &work, NULL);
}

static void run_conditional(const void *data, const void *bytes, struct soft_runner *runner);

static CUresult replay(struct soft_plan *plan, const struct sequence *sequence, CUstream handle)
{
    for (size_t i = 0; i < sequence->count; i++) {
        const struct step *step = &sequence->steps[i];
        struct soft_stream *stream;
        SOFT_TRY(soft_stream_find(handle, &stream));
        SOFT_TRY(step->bodies ? submit(stream, (struct queued){plan, step}, run_conditional)
                              : soft_action_replay(step->action, step->cooperative, stream));
    }
    return CUDA_SUCCESS;
}

/* Null if no body is to run. */
static const struct sequence *choose(const struct step *step)
{
    unsigned value = step->action->condition->value;
    size_t index =
        step->action->params.conditional.type == CU_GRAPH_COND_TYPE_SWITCH ? value : !value;
    return index < body_count(step) ? &step->bodies[index] : NULL;
}

/* Lets go of the lock. */
static CUresult run_body(struct soft_plan *plan, const struct sequence *body, CUstream handle)
{
    struct soft_stream *stream;
    SOFT_TRY(replay(plan, body, handle));
    SOFT_TRY(soft_stream_find(handle, &stream));
    struct soft_point end = soft_queue_end(stream->queue);
    soft_unlock();
    soft_point_wait(end, VGPU_NEVER);
    soft_point_drop(end);
    soft_lock();
    return CUDA_SUCCESS;
}

/* The bodies run in a stream of their own, while the node's stream waits here. */
static CUresult run_bodies(const struct queued *queued, const struct soft_runner *runner)
{
    struct soft_context *context;
    struct soft_stream *stream;
    SOFT_TRY(soft_context_find(queued->step->action->context, &context));
    SOFT_TRY(soft_stream_open(context, CU_STREAM_NON_BLOCKING, 0, &stream));
    stream->ungated = true;
    CUstream handle = stream->handle;
    CUresult result = CUDA_SUCCESS;
    bool again = true;
    for (const struct sequence *body;
         again && !runner->cancelled && (body = choose(queued->step));) {
        result = run_body(queued->plan, body, handle);
        again = result == CUDA_SUCCESS &&
                queued->step->action->params.conditional.type == CU_GRAPH_COND_TYPE_WHILE;
    }
    stream = soft_handle_find(SOFT_STREAM, handle);
    if (stream)
        soft_stream_close(stream);
    return stream ? result : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

static void run_conditional(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes;
    soft_lock();
    CUresult result = run_bodies(data, runner);
    soft_unlock();
    struct vgpu_error error;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_CONTEXT_IS_DESTROYED &&
        result != CUDA_ERROR_INVALID_CONTEXT)
        soft_raise_fault(vgpu_fail(&error, CUDA_ERROR_LAUNCH_FAILED,
                                   "a conditional node's body failed with error %d; keep its "
                                   "memory and modules until it has run",
                                   result),
                         &error);
}

static void reset_conditions(const struct sequence *sequence)
{
    for (size_t i = 0; i < sequence->count; i++) {
        const struct step *step = &sequence->steps[i];
        if (step->bodies && step->action->condition->resets)
            step->action->condition->value = step->action->condition->initial;
        for (size_t body = 0; body < body_count(step); body++)
            reset_conditions(&step->bodies[body]);
    }
}

static void run_reset(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes, (void)runner;
    reset_conditions(&((const struct queued *)data)->plan->main);
}

CUresult soft_plan_submit(struct soft_plan *plan, CUstream stream)
{
    struct soft_stream *found;
    SOFT_TRY(soft_stream_find(stream, &found));
    if (plan->has_conditions)
        SOFT_TRY(submit(found, (struct queued){plan, NULL}, run_reset));
    return replay(plan, &plan->main, stream);
}
