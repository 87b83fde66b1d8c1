#include "stub/cuda/core/completion.h"

#include "codec/wire/frame.h"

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

static bool is_proven(const struct vgpu_track *track)
{
    return get(&track->work) <= get(&track->proven);
}

void vgpu_completion_prepare(struct vgpu_step *step)
{
    enum vgpu_effect effect = step->effect;
    bool asks = effect == VGPU_EFFECT_QUERY || effect == VGPU_EFFECT_SYNCHRONIZE;
    step->works = step->stream_key && !asks && effect != VGPU_EFFECT_NONE &&
                  effect != VGPU_EFFECT_WORK_IF_IDLE && effect != VGPU_EFFECT_DESTROY;
    if (step->is_legacy && step->context)
        step->stream = &step->context->blocking;
    if (step->drains || (asks && step->stream_key))
        step->asked = step->stream;
    else if (asks && step->event)
        step->asked = &step->event->track;
    else if (asks && step->context)
        step->asked = &step->context->all;
}

static bool has_kernels(const struct vgpu_completion *context)
{
    return get(&context->kernel_work) > get(&context->all.proven);
}

static void note_twin_work(const struct vgpu_step *step)
{
    struct vgpu_completion *context = step->context;
    if (!atomic_exchange(&context->twin_work, step->serial))
        step->twin_work->contexts++;
    if (!step->is_kernel)
        return;
    bool is_alone = !has_kernels(context) || get(&context->kernel_stream) == step->stream_key;
    set(&context->kernel_stream, is_alone ? step->stream_key : 0);
    set(&context->kernel_work, step->serial);
}

void vgpu_twin_work_end(struct vgpu_twin_work *host)
{
    if (!--host->contexts)
        host->idle_count++;
}

static void end_twin_work(struct vgpu_completion *context, struct vgpu_twin_work *host,
                          uint64_t proven)
{
    uint64_t work = get(&context->twin_work);
    if (work && work <= proven && atomic_compare_exchange_strong(&context->twin_work, &work, 0))
        vgpu_twin_work_end(host);
}

void vgpu_completion_forget(struct vgpu_completion *context, struct vgpu_twin_work *host)
{
    end_twin_work(context, host, UINT64_MAX);
}

/* VGPU_RECENT_STREAMS if it has no place. */
static unsigned place_of(const struct vgpu_completion *context, uint64_t key)
{
    unsigned place = 0;
    while (place < VGPU_RECENT_STREAMS && get(&context->recent[place].key) != key)
        place++;
    return place;
}

static bool is_done(const struct vgpu_completion *context, const struct vgpu_recent_stream *stream)
{
    return is_proven(&stream->track) || get(&stream->track.work) <= get(&context->all.proven);
}

static unsigned make_place(struct vgpu_completion *context, uint64_t key)
{
    unsigned place = place_of(context, key);
    if (place < VGPU_RECENT_STREAMS)
        return place;
    for (place = 0; place < VGPU_RECENT_STREAMS - 1 && !is_done(context, &context->recent[place]);)
        place++;
    struct vgpu_recent_stream *stream = &context->recent[place];
    if (!is_done(context, stream))
        vgpu_advance(&context->forgotten_work, get(&stream->track.work));
    set(&stream->key, key);
    return place;
}

/* Notes what the step's proof of that stream adds up to. */
static void add_up(struct vgpu_step *step, uint64_t key)
{
    struct vgpu_completion *context = step->context;
    unsigned place = place_of(context, key);
    if (!key || place == VGPU_RECENT_STREAMS)
        return;
    step->recent = &context->recent[place];
    bool is_all = get(&context->forgotten_work) <= get(&context->all.proven) &&
                  get(&step->recent->track.work) <= step->proof;
    for (unsigned i = 0; is_all && i < VGPU_RECENT_STREAMS; i++)
        is_all = i == place || is_done(context, &context->recent[i]);
    if (is_all)
        step->proof_of_all = get(&context->all.work);
}

static void note_work(const struct vgpu_step *step)
{
    struct vgpu_completion *context = step->context;
    if (get(&context->recent[context->last].key) != step->stream_key)
        context->last = make_place(context, step->stream_key);
    set(&context->recent[context->last].track.work, step->serial);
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
    step->is_withdrawn = step->effect == VGPU_EFFECT_WORK_IF_IDLE && step->is_posted &&
                         !vgpu_completion_cannot_block(step);
    if (step->is_withdrawn)
        return false;
    step->serial = ++*step->last_serial;
    if (!context)
        return true;
    if (step->may_fail)
        set(&context->errors.work, step->serial);
    if (step->works)
        note_work(step);
    if (step->effect == VGPU_EFFECT_OPEN_WAIT)
        set(&context->open_wait, step->serial);
    bool may_change_twins = step->is_kernel || step->uses_twins;
    if (may_change_twins && step->works)
        note_twin_work(step);
    if (!may_change_twins && step->frame_flags && !step->twin_work->contexts)
        *step->frame_flags |= VGPU_FRAME_TWINS_IDLE;
    if (step->effect == VGPU_EFFECT_WORK_IF_IDLE && step->event)
        set(&step->event->track.work, 0);
    if (step->effect == VGPU_EFFECT_RECORD && step->event) {
        set(&step->event->track.work, step->serial);
        set(&step->event->stream, step->stream_key);
    }
    if (!step->asked)
        return true;
    step->proof = get(&step->asked->work);
    if (step->event && step->asked == &step->event->track && !step->event->is_hidden)
        step->proof_stream = get(&step->event->stream);
    add_up(step, step->stream_key ? step->stream_key : step->proof_stream);
    return true;
}

/* Another thread's record may have reached the driver first, so the wait says nothing of the
 * stream.
 */
static bool was_recorded_again(const struct vgpu_step *step)
{
    return step->proof_stream && get(&step->event->track.work) != step->proof;
}

void vgpu_completion_replied(const struct vgpu_step *step, CUresult result)
{
    struct vgpu_completion *context = step->context;
    /* The event still stands for its earlier record, which the stub has forgotten. */
    if (result != CUDA_SUCCESS && step->effect == VGPU_EFFECT_RECORD && step->event)
        step->event->is_hidden = true;
    if (result != CUDA_SUCCESS || !context || !step->asked)
        return;
    vgpu_advance(step->effect == VGPU_EFFECT_QUERY ? &context->queries.work
                                                   : &context->queries.proven,
                 step->serial);
    vgpu_advance(&step->asked->proven, step->proof);
    if (step->recent && !was_recorded_again(step)) {
        vgpu_advance(&step->recent->track.proven, step->proof);
        vgpu_advance(&context->all.proven, step->proof_of_all);
    }
    vgpu_advance(&context->errors.proven, step->serial);
    end_twin_work(context, step->twin_work, get(&context->all.proven));
}

static struct vgpu_track *track_of(const struct vgpu_step *step, uint64_t key,
                                   vgpu_track_finder *find)
{
    return key == (uintptr_t)CU_STREAM_LEGACY ? &step->context->blocking : find(key);
}

void vgpu_completion_prove_stream(const struct vgpu_step *step, vgpu_track_finder *find)
{
    struct vgpu_track *stream =
        step->proof_stream ? track_of(step, step->proof_stream, find) : NULL;
    if (stream && !was_recorded_again(step))
        vgpu_advance(&stream->proven, step->proof);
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

static bool event_is_idle(const struct vgpu_step *step, vgpu_track_finder *find)
{
    const struct vgpu_recording *event = step->event;
    uint64_t work = get(&event->track.work), key = get(&event->stream);
    uint64_t proven = later(get(&event->track.proven), get(&step->context->all.proven));
    const struct vgpu_track *stream = track_of(step, key, find);
    if (stream)
        proven = later(proven, get(&stream->proven));
    return work <= proven && !event->is_hidden;
}

bool vgpu_completion_is_known(const struct vgpu_step *step, vgpu_track_finder *find)
{
    if (!step->asked || step->works || !step->context || !is_proven(&step->context->errors) ||
        (step->effect != VGPU_EFFECT_QUERY && !is_proven(&step->context->queries)))
        return false;
    if (step->asked == step->stream)
        return stream_is_idle(step);
    return step->event ? event_is_idle(step, find) : is_proven(step->asked);
}

bool vgpu_completion_context_is_idle(const struct vgpu_step *step)
{
    return step->context && step->stream && is_proven(&step->context->all);
}

bool vgpu_completion_may_owe_output(const struct vgpu_completion *context)
{
    return !is_proven(&context->queries);
}

static bool others_are_busy(const struct vgpu_step *step)
{
    return step->twin_work->contexts > (get(&step->context->twin_work) != 0);
}

static bool kernels_are_done(const struct vgpu_completion *context)
{
    uint64_t work = get(&context->kernel_work), key = get(&context->kernel_stream);
    unsigned place = place_of(context, key);
    return !has_kernels(context) || (key && place < VGPU_RECENT_STREAMS &&
                                     get(&context->forgotten_work) <= get(&context->all.proven) &&
                                     work <= get(&context->recent[place].track.proven));
}

bool vgpu_completion_cannot_block(const struct vgpu_step *step)
{
    const struct vgpu_completion *context = step->context;
    if (!context || is_proven(&context->all))
        return context;
    /* A stream's proof may be of calls that queued nothing, and so never followed the legacy one.
     */
    uint64_t joined = later(get(&context->blocking.proven), get(&context->all.proven));
    return step->waits_are_known && step->stream && stream_is_idle(step) &&
           (!step->is_blocking || get(&context->legacy_work) <= joined) &&
           get(&context->open_wait) <= get(&context->all.proven) && !others_are_busy(step) &&
           kernels_are_done(context);
}

bool vgpu_completion_may_follow_kernel(const struct vgpu_step *step)
{
    return (!step->stream || !stream_is_idle(step)) &&
           (has_kernels(step->context) || others_are_busy(step));
}

uint64_t vgpu_completion_kernel_stream(const struct vgpu_step *step)
{
    return step->context && !others_are_busy(step) ? get(&step->context->kernel_stream) : 0;
}

bool vgpu_completion_may_release_kernel(const struct vgpu_step *step)
{
    return others_are_busy(step) ||
           (has_kernels(step->context) && get(&step->context->kernel_stream) != step->stream_key);
}

bool vgpu_completion_is_outstanding(const struct vgpu_completion *context, uint64_t *proven)
{
    *proven += get(&context->all.proven);
    return !is_proven(&context->all);
}
