#include "stub/cuda/core/completion.h"

#include "proto/cuda.pb-c.h"
#include "stub/cuda/api/context.h"

#define METHOD(name) VGPU__CUDA__METHOD__METHOD_##name

static uint64_t get(const _Atomic uint64_t *serial)
{
    return atomic_load_explicit(serial, memory_order_acquire);
}

static void set(_Atomic uint64_t *serial, uint64_t value)
{
    atomic_store_explicit(serial, value, memory_order_release);
}

static uint64_t later(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static void advance(_Atomic uint64_t *serial, uint64_t value)
{
    uint64_t before = get(serial);
    while (before < value && !atomic_compare_exchange_weak(serial, &before, value)) {
    }
}

static bool is_proven(const struct vgpu_track *track)
{
    return get(&track->work) <= get(&track->proven);
}

void vgpu_completion_name_event(struct vgpu_call *call, struct vgpu_item *event)
{
    call->event = event;
    switch (call->function) {
    case VGPU_FUNCTION_cuEventRecord:
    case VGPU_FUNCTION_cuEventRecordWithFlags:
        if (call->host->open_captures)
            event->event.recording.is_hidden = true;
        break;
    case VGPU_FUNCTION_cuEventDestroy:
    case VGPU_FUNCTION_cuEventElapsedTime:
    case VGPU_FUNCTION_cuEventQuery:
    case VGPU_FUNCTION_cuEventSynchronize:
    case VGPU_FUNCTION_cuStreamWaitEvent:
        break;
    default:
        event->event.recording.is_hidden = true;
    }
}

/* Null once the thread has used its own stream in too many contexts. */
static struct vgpu_track *own_stream(struct vgpu_thread *thread)
{
    for (size_t i = 0; i < VGPU_COUNT(thread->own_streams); i++) {
        if (!thread->own_streams[i].context)
            thread->own_streams[i].context = thread->current;
        if (thread->own_streams[i].context == thread->current)
            return &thread->own_streams[i].track;
    }
    return NULL;
}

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
        step->stream = own_stream(call->thread);
        step->stream_key += call->thread->number;
    }
    return item ? item->base.context : call->thread->current;
}

static void find_context(uint64_t id, struct vgpu_step *step)
{
    struct vgpu_item *context = vgpu_item_find(VGPU_CONTEXT, id);
    if (context && context->context.is_active && context->context.fault == CUDA_SUCCESS)
        step->context = &context->context.completion;
    if (step->is_legacy && step->context)
        step->stream = &step->context->blocking;
}

void vgpu_completion_prepare(struct vgpu_call *call, uint16_t method, bool is_posted,
                             struct vgpu_step *step)
{
    *step = (struct vgpu_step){.host = vgpu_call_host(call),
                               .works = call->stream,
                               .may_fail = is_posted && !call->cannot_fail,
                               .is_query = method == METHOD(cuStreamQuery) ||
                                           method == METHOD(cuEventQuery)};
    uint64_t context = call->event ? call->event->base.context : call->thread->current;
    if (call->stream)
        context = find_stream(call, call->stream, step);
    else if (method == METHOD(cuCtxSynchronize) && call->parent)
        context = call->parent;
    find_context(context, step);
    step->event = call->event ? &call->event->event.recording.track : NULL;
    switch (method) {
    case METHOD(cuEventRecord):
    case METHOD(cuEventRecordWithFlags):
        step->records = true;
        break;
    case METHOD(vgpuUploadEarly):
        step->needs_idle = is_posted;
        step->works = false;
        break;
    case METHOD(vgpuUploadMore):
    case METHOD(vgpuUploadEnd):
    case METHOD(vgpuStagingRoom):
    case METHOD(vgpuDescribeFunction):
        step->works = false;
        break;
    case METHOD(cuStreamQuery):
    case METHOD(cuStreamSynchronize):
        step->works = false;
        step->asked = step->stream;
        break;
    case METHOD(cuEventQuery):
    case METHOD(cuEventSynchronize):
        step->asked = step->event;
        break;
    case METHOD(cuCtxSynchronize):
        step->asked = step->context ? &step->context->all : NULL;
        break;
    default:
        step->asked = call->drains ? step->stream : NULL;
    }
}

static void note_work(const struct vgpu_step *step)
{
    struct vgpu_completion *context = step->context;
    if (context->last_stream != step->stream_key) {
        context->last_stream = step->stream_key;
        context->other_work = get(&context->all.work);
    }
    set(&context->all.work, step->serial);
    if (step->stream)
        set(&step->stream->work, step->serial);
    if (step->is_blocking)
        set(&context->blocking.work, step->serial);
    if (step->is_legacy)
        set(&context->legacy_work, step->serial);
}

bool vgpu_completion_queued(void *argument)
{
    struct vgpu_step *step = argument;
    struct vgpu_completion *context = step->context;
    step->is_withdrawn = step->needs_idle && !(context && is_proven(&context->all));
    if (step->is_withdrawn)
        return false;
    step->serial = ++step->host->serial;
    if (!context)
        return true;
    if (step->may_fail)
        set(&context->errors.work, step->serial);
    if (step->works)
        note_work(step);
    if (step->records && step->event) {
        set(&step->event->work, step->serial);
        set(&VGPU_OWNER(step->event, struct vgpu_recording, track)->stream, step->stream_key);
    }
    if (!step->asked)
        return true;
    step->proof = get(&step->asked->work);
    /* A program that keeps to one stream proves its whole context by it. */
    if (context->last_stream == step->stream_key &&
        context->other_work <= get(&context->all.proven))
        step->proof_of_all = get(&context->all.work);
    return true;
}

void vgpu_completion_replied(const struct vgpu_step *step, CUresult result)
{
    struct vgpu_completion *context = step->context;
    /* The event still stands for its earlier record, which the stub has forgotten. */
    if (result != CUDA_SUCCESS && step->records && step->event)
        VGPU_OWNER(step->event, struct vgpu_recording, track)->is_hidden = true;
    if (result != CUDA_SUCCESS || !context || !step->asked)
        return;
    advance(step->is_query ? &context->queries.work : &context->queries.proven, step->serial);
    advance(&step->asked->proven, step->proof);
    advance(&context->all.proven, step->proof_of_all);
    advance(&context->errors.proven, step->serial);
}

static bool can_tell(const struct vgpu_step *step)
{
    const struct vgpu_host *host = step->host;
    return step->context && !host->must_ask && !host->open_captures &&
           !vgpu_process.settings.sync && !vgpu_host_is_lost(host);
}

/* A blocking stream's work follows the legacy stream's, so its proof covers what that had before.
 */
static bool stream_is_idle(const struct vgpu_step *step)
{
    const struct vgpu_completion *context = step->context;
    uint64_t work = get(&step->stream->work);
    uint64_t proven = later(get(&step->stream->proven), get(&context->all.proven));
    if (step->is_blocking) {
        work = later(work, get(&context->legacy_work));
        proven = later(proven, get(&context->blocking.proven));
    }
    return work <= proven;
}

static bool event_is_idle(const struct vgpu_step *step)
{
    const struct vgpu_recording *event = VGPU_OWNER(step->event, struct vgpu_recording, track);
    uint64_t work = get(&event->track.work), id = get(&event->stream);
    uint64_t proven = later(get(&event->track.proven), get(&step->context->all.proven));
    const struct vgpu_item *stream = vgpu_item_find(VGPU_STREAM, id);
    if (stream)
        proven = later(proven, get(&stream->stream.track.proven));
    else if (id == vgpu_id_of(CU_STREAM_LEGACY))
        proven = later(proven, get(&step->context->blocking.proven));
    return work <= proven && !event->is_hidden;
}

bool vgpu_completion_answers(const struct vgpu_call *call, const struct vgpu_step *step)
{
    if (!step->asked || step->works || !can_tell(step) || call->thread->in_callback ||
        step->host->deferred_frees.count || !is_proven(&step->context->errors) ||
        (!step->is_query && !is_proven(&step->context->queries)))
        return false;
    if (step->asked == step->stream)
        return stream_is_idle(step);
    if (step->asked == step->event)
        return event_is_idle(step);
    return is_proven(step->asked);
}

bool vgpu_completion_is_idle(struct vgpu_call *call, CUstream stream)
{
    struct vgpu_step step = {.host = vgpu_call_host(call)};
    find_context(find_stream(call, vgpu_stream_id(call, stream), &step), &step);
    return can_tell(&step) && step.stream && is_proven(&step.context->all);
}
