/* Elapsed times. A program that times many launches records its events in order, and then asks for
 * pairs that are equally far apart, or that share their start. So one reply brings the times of all
 * such pairs that are complete, and each end keeps its own. */
#include "proto/stub_bodies.h"
#include "stub/cuda/core/step.h"

enum {
    PAIRS_MAX = 512
};

struct pairs {
    unsigned count;
    CUevent starts[PAIRS_MAX], ends[PAIRS_MAX];
    uint64_t start_records[PAIRS_MAX], end_records[PAIRS_MAX];
    vgpuElapsedTime times[PAIRS_MAX];
};

static uint64_t record_of(const struct vgpu_item *event)
{
    return event->event.recording.track.work;
}

/* Whether it is complete, with no error to report, so that its time can't change. */
static bool has_time(struct vgpu_call *call, struct vgpu_item *event)
{
    if (!event || !event->event.is_timed || !record_of(event) ||
        vgpu_host_of(event->base.id) != call->host)
        return false;
    struct vgpu_step step;
    vgpu_step_init_for_event(event, &step);
    return vgpu_step_is_answered(call, &step) && !call->host->has_conflict;
}

/* Null if it has been destroyed or recorded again, or is another thread's, which might capture it
 * at any moment. */
static struct vgpu_item *recorded_at(const struct vgpu_call *call, uint64_t sequence)
{
    struct vgpu_item *event =
        vgpu_item_find(VGPU_EVENT, call->host->recorded[sequence % VGPU_RECORDS_KEPT]);
    return event && event->event.sequence == sequence && event->event.thread == call->thread->number
               ? event
               : NULL;
}

static void add(struct vgpu_call *call, struct pairs *pairs, struct vgpu_item *start,
                struct vgpu_item *end)
{
    if (!start || !end || start->base.context != end->base.context)
        return;
    pairs->starts[pairs->count] = vgpu_handle_for(start->base.id);
    pairs->ends[pairs->count] = vgpu_handle_for(end->base.id);
    pairs->start_records[pairs->count] = record_of(start);
    pairs->end_records[pairs->count] = record_of(end);
    pairs->count += has_time(call, start) && has_time(call, end);
}

static void keep(const struct pairs *pairs)
{
    pthread_mutex_lock(&vgpu_items.lock);
    for (unsigned i = 0; i < pairs->count; i++) {
        struct vgpu_item *end = vgpu_item_find(VGPU_EVENT, vgpu_id_of(pairs->ends[i]));
        if (end && pairs->times[i].outcome == CUDA_SUCCESS)
            end->event.elapsed =
                (struct vgpu_elapsed){vgpu_id_of(pairs->starts[i]), pairs->start_records[i],
                                      pairs->end_records[i], pairs->times[i].milliseconds};
    }
    pthread_mutex_unlock(&vgpu_items.lock);
}

static void fetch(struct vgpu_call *call, struct vgpu_item *start, struct vgpu_item *end,
                  bool shares_start)
{
    struct pairs *pairs = vgpu_coder_alloc(&call->coder, 1, sizeof *pairs);
    if (!pairs)
        return;
    add(call, pairs, start, end);
    uint64_t first = start->event.sequence, last = end->event.sequence;
    uint64_t later = VGPU_MIN(call->host->record_count - last, VGPU_RECORDS_KEPT);
    for (uint64_t i = 1; i <= later && pairs->count < PAIRS_MAX; i++)
        add(call, pairs, shares_start ? start : recorded_at(call, first + i),
            recorded_at(call, last + i));
    if (vgpu_wait_vgpuElapsedTimes(call, pairs->starts, pairs->ends, pairs->count, pairs->times) ==
        CUDA_SUCCESS)
        keep(pairs);
}

static struct vgpu_elapsed kept_by(const struct vgpu_item *end)
{
    pthread_mutex_lock(&vgpu_items.lock);
    struct vgpu_elapsed kept = end->event.elapsed;
    pthread_mutex_unlock(&vgpu_items.lock);
    return kept;
}

static bool recall(const struct vgpu_item *start, const struct vgpu_item *end, float *out)
{
    struct vgpu_elapsed kept = kept_by(end);
    bool is_known = kept.start == start->base.id && kept.start_record == record_of(start) &&
                    kept.end_record == record_of(end);
    if (is_known)
        *out = kept.milliseconds;
    return is_known;
}

CUresult vgpu_cuEventElapsedTime(struct vgpu_call *call, float *pMilliseconds, CUevent hStart,
                                 CUevent hEnd)
{
    struct vgpu_item *start = vgpu_item_find(VGPU_EVENT, vgpu_id_of(hStart)),
                     *end = vgpu_item_find(VGPU_EVENT, vgpu_id_of(hEnd));
    vgpu_call_host(call);
    if (!pMilliseconds || !has_time(call, start) || !has_time(call, end) ||
        start->base.context != end->base.context)
        return vgpu_wait_cuEventElapsedTime(call, pMilliseconds, hStart, hEnd);
    if (recall(start, end, pMilliseconds))
        return CUDA_SUCCESS;
    fetch(call, start, end,
          atomic_exchange(&call->host->last_start, record_of(start)) == record_of(start));
    return recall(start, end, pMilliseconds)
               ? CUDA_SUCCESS
               : vgpu_wait_cuEventElapsedTime(call, pMilliseconds, hStart, hEnd);
}
