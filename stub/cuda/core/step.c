#include "stub/cuda/core/step.h"

/* Returns the id of its context. */
static uint64_t find_stream(struct vgpu_call *call, uint64_t id, struct vgpu_step *step)
{
    struct vgpu_item *item = vgpu_item_find(VGPU_STREAM, id);
    step->stream_key = id;
    step->is_legacy = id == vgpu_id_of(CU_STREAM_LEGACY);
    step->is_blocking = !item || !(item->stream.flags & CU_STREAM_NON_BLOCKING);
    if (item) {
        step->stream = &item->stream.track;
    } else if (id == vgpu_id_of(CU_STREAM_PER_THREAD)) {
        struct vgpu_own_stream *own = vgpu_thread_own_stream(call->thread);
        step->stream = own ? &own->track : NULL;
        step->stream_key += call->thread->number;
    }
    return item ? item->base.context : call->thread->current;
}

/* Null if it is not active, or has met a fault. */
static struct vgpu_completion *find_context(uint64_t id)
{
    struct vgpu_item *context = vgpu_item_find(VGPU_CONTEXT, id);
    return context && context->context.is_active && context->context.fault == CUDA_SUCCESS
               ? &context->context.completion
               : NULL;
}

bool vgpu_host_waits_are_known(const struct vgpu_host *host)
{
    return !host->pending_callbacks && !host->late_reads && !host->must_ask &&
           !host->has_open_waits && !host->open_captures && !vgpu_has_several_hosts();
}

void vgpu_step_init(struct vgpu_call *call, bool is_posted, struct vgpu_step *step)
{
    const struct vgpu_message *message = &call->message;
    struct vgpu_host *host = vgpu_call_host(call);
    *step = (struct vgpu_step){.last_serial = &host->serial,
                               .twin_work = &host->twin_work,
                               .is_kernel = call->is_kernel,
                               .uses_twins = call->uses_twins || call->writes_flag,
                               .effect = message->effect,
                               .event = message->event ? &message->event->event.recording : NULL,
                               .is_posted = is_posted,
                               .may_fail = is_posted && !message->send.no_late_error,
                               .drains = message->send.drains};
    if (message->effect == VGPU_EFFECT_OPEN_WAIT)
        host->has_open_waits = true;
    else if (message->effect == VGPU_EFFECT_WORK_IF_IDLE)
        step->waits_are_known = vgpu_host_waits_are_known(host);
    uint64_t context = call->thread->current;
    if (message->stream)
        context = find_stream(call, message->stream, step);
    else if (message->event)
        context = message->event->base.context;
    else if (message->effect == VGPU_EFFECT_SYNCHRONIZE && message->parent)
        context = message->parent;
    step->context = find_context(context);
    vgpu_completion_prepare(step);
}

void vgpu_step_init_for_stream(struct vgpu_call *call, CUstream stream, struct vgpu_step *step)
{
    struct vgpu_host *host = vgpu_call_host(call);
    *step = (struct vgpu_step){.last_serial = &host->serial, .twin_work = &host->twin_work};
    step->context = find_context(find_stream(call, vgpu_stream_id(call, stream), step));
    vgpu_completion_prepare(step);
}

void vgpu_step_init_for_event(struct vgpu_item *event, struct vgpu_step *step)
{
    struct vgpu_host *host = vgpu_host_of(event->base.id);
    *step = (struct vgpu_step){.last_serial = &host->serial,
                               .twin_work = &host->twin_work,
                               .effect = VGPU_EFFECT_QUERY,
                               .event = &event->event.recording,
                               .context = find_context(event->base.context)};
    vgpu_completion_prepare(step);
}

bool vgpu_step_can_tell(const struct vgpu_call *call, const struct vgpu_step *step)
{
    const struct vgpu_host *host = call->host;
    return step->context && !host->must_ask && !host->open_captures &&
           !vgpu_process.settings.sync && !vgpu_host_is_lost(host);
}

static struct vgpu_track *find_track(uint64_t id)
{
    struct vgpu_item *stream = vgpu_item_find(VGPU_STREAM, id);
    return stream ? &stream->stream.track : NULL;
}

void vgpu_step_replied(const struct vgpu_step *step, CUresult result)
{
    vgpu_completion_replied(step, result);
    if (result == CUDA_SUCCESS)
        vgpu_completion_prove_stream(step, find_track);
}

bool vgpu_step_is_answered(const struct vgpu_call *call, const struct vgpu_step *step)
{
    return step->asked && vgpu_step_can_tell(call, step) && !call->thread->in_callback &&
           !call->host->deferred_free_count && vgpu_completion_is_known(step, find_track);
}
