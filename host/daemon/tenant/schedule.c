#include "host/daemon/tenant/schedule.h"

/* A time slice lasts this long before a tenant that has had less can end it. */
#define SLICE (30 * VGPU_MILLISECOND)
/* A holder keeps its slice through a pause this long, as between a synchronize and a launch. */
#define PAUSE_MAX VGPU_MILLISECOND
/* With nobody waiting it keeps it for this long. */
#define LINGER (100 * VGPU_MILLISECOND)
/* The next slice starts after this, even if the last has not drained. Both are then charged. */
#define DRAIN_DEADLINE (250 * VGPU_MILLISECOND)
/* A tenant counts as a rival for this long after its work drained, */
#define RIVAL_TIME VGPU_SECOND
/* or after it was free, since nobody knows how much it queued then. */
#define FREE_RIVAL_TIME (30 * VGPU_SECOND)
/* A capped tenant can save up its share of this much time. */
#define CAP_WINDOW (100 * VGPU_MILLISECOND)
/* A worker may report this much time after its work has drained. */
#define REPORT_LAG (4 * VGPU_MILLISECOND)

static int64_t least(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static bool is_capped(const struct vgpu_claim *claim)
{
    return claim->cap < 100;
}

bool vgpu_claim_has_credit(const struct vgpu_claim *claim)
{
    return !is_capped(claim) || claim->credit >= 0;
}

static bool is_waiting(const struct vgpu_claim *claim)
{
    return claim->demand & VGPU_DEMAND_WANTS && vgpu_claim_has_credit(claim);
}

void vgpu_schedule_join(struct vgpu_schedule *schedule, struct vgpu_claim *claim)
{
    LIST_INSERT_HEAD(&schedule->claims, claim, place);
}

void vgpu_schedule_leave(struct vgpu_schedule *schedule, struct vgpu_claim *claim)
{
    LIST_REMOVE(claim, place);
    claim->gate = VGPU_GATE_CLOSED;
    claim->rival_until = 0;
    if (schedule->holder == claim)
        schedule->holder = NULL;
}

/* The one that should have the next time slice, other than the holder. */
static struct vgpu_claim *next_holder(const struct vgpu_schedule *schedule)
{
    struct vgpu_claim *first = NULL, *claim;
    LIST_FOREACH (claim, &schedule->claims, place) {
        if (claim == schedule->holder || claim->cue == VGPU_CUE_HELD_BACK || !is_waiting(claim))
            continue;
        if (claim->cue == VGPU_CUE_CALLED)
            return claim;
        if (!first || claim->progress < first->progress)
            first = claim;
    }
    return first;
}

bool vgpu_schedule_is_due(const struct vgpu_schedule *schedule, const struct vgpu_claim *claim,
                          int64_t now)
{
    const struct vgpu_claim *other;
    LIST_FOREACH (other, &schedule->claims, place) {
        if (other == claim || other->cue == VGPU_CUE_HELD_BACK)
            continue;
        bool competes = is_waiting(other) ||
                        (other->gate == VGPU_GATE_OPEN && now - other->active_at < PAUSE_MAX);
        if (other->cue == VGPU_CUE_CALLED || (competes && other->progress < claim->progress))
            return false;
    }
    return vgpu_claim_has_credit(claim);
}

/* `sharers` counts the tenants whose work is on the device. One that `excludes` others is charged
 * for its whole slice, used or not. */
static void charge(const struct vgpu_schedule *schedule, struct vgpu_claim *claim, int64_t now,
                   int64_t sharers, bool excludes)
{
    int64_t elapsed = now - claim->seen_at;
    uint64_t reported = claim->busy_nanoseconds - claim->seen_nanoseconds;
    claim->seen_at = now;
    claim->seen_nanoseconds = claim->busy_nanoseconds;
    /* Its sessions may overlap, and together can have had no more than the time that passed. */
    claim->chargeable += elapsed;
    int64_t used = reported < (uint64_t)claim->chargeable ? (int64_t)reported : claim->chargeable;
    claim->chargeable -= used;
    if (!(claim->demand & VGPU_DEMAND_BUSY))
        claim->chargeable = least(claim->chargeable, REPORT_LAG);
    used /= sharers;
    claim->charged_nanoseconds += (uint64_t)used;
    claim->credit = is_capped(claim) ? least(claim->credit + elapsed / 100 * claim->cap - used,
                                             CAP_WINDOW / 100 * claim->cap)
                                     : 0;
    claim->progress += (excludes ? elapsed / sharers : used) / claim->weight;
    /* Time that it did not want is not owed to it later. */
    if (claim->progress < schedule->progress - SLICE)
        claim->progress = schedule->progress - SLICE;
    if (claim->demand || reported) {
        claim->active_at = now;
        claim->rival_until = now + RIVAL_TIME;
    }
    if (claim->gate == VGPU_GATE_FREE)
        claim->rival_until = now + FREE_RIVAL_TIME;
}

static void charge_all(struct vgpu_schedule *schedule, int64_t now)
{
    int64_t sharers = 0;
    struct vgpu_claim *claim;
    bool has_waiters = false;
    LIST_FOREACH (claim, &schedule->claims, place) {
        sharers += claim->demand & VGPU_DEMAND_BUSY && !claim->is_idle_here;
        has_waiters |= claim != schedule->holder && is_waiting(claim);
    }
    LIST_FOREACH (claim, &schedule->claims, place)
        charge(schedule, claim, now, sharers ? sharers : 1,
               has_waiters && claim == schedule->holder);
}

static bool slice_is_over(const struct vgpu_schedule *schedule, int64_t now)
{
    const struct vgpu_claim *holder = schedule->holder, *next = next_holder(schedule);
    if (holder->cue != VGPU_CUE_NONE)
        return holder->cue == VGPU_CUE_HELD_BACK;
    if (!vgpu_claim_has_credit(holder) || now - holder->active_at >= (next ? PAUSE_MAX : LINGER))
        return true;
    return next && now - schedule->since >= SLICE && next->progress < holder->progress;
}

static enum vgpu_schedule_need take_slices(struct vgpu_schedule *schedule, int64_t now)
{
    struct vgpu_claim *holder = schedule->holder;
    if (holder && holder->gate == VGPU_GATE_OPEN) {
        if (!slice_is_over(schedule, now))
            return VGPU_STEP_EACH_TICK;
        holder->gate = VGPU_GATE_CLOSED;
        schedule->since = now;
        return VGPU_STEP_AT_ONCE;
    }
    if (holder && (holder->demand & VGPU_DEMAND_BUSY) && !schedule->holder_was_busy &&
        now - schedule->since < DRAIN_DEADLINE)
        return VGPU_STEP_EACH_TICK;
    schedule->holder = NULL;
    holder = schedule->holder = next_holder(schedule);
    if (holder) {
        holder->gate = VGPU_GATE_OPEN;
        schedule->since = now;
        schedule->holder_was_busy = holder->demand & VGPU_DEMAND_BUSY;
        if (holder->progress > schedule->progress)
            schedule->progress = holder->progress;
    }
    const struct vgpu_claim *claim;
    LIST_FOREACH (claim, &schedule->claims, place) {
        if (claim->demand)
            return VGPU_STEP_EACH_TICK;
    }
    return VGPU_STEP_RARELY;
}

enum vgpu_schedule_need vgpu_schedule_step(struct vgpu_schedule *schedule, int64_t now)
{
    charge_all(schedule, now);
    size_t rivals = 0;
    struct vgpu_claim *claim, *last = NULL;
    LIST_FOREACH (claim, &schedule->claims, place) {
        if (claim->rival_until > now) {
            rivals++;
            last = claim;
        }
    }
    bool is_free = rivals == 1 && !is_capped(last);
    LIST_FOREACH (claim, &schedule->claims, place) {
        if (is_free)
            claim->gate = claim == last ? VGPU_GATE_FREE : VGPU_GATE_CLOSED;
        else if (claim->gate == VGPU_GATE_FREE)
            claim->gate = VGPU_GATE_CLOSED;
    }
    if (!is_free)
        return take_slices(schedule, now);
    schedule->holder = NULL;
    if (last->progress > schedule->progress)
        schedule->progress = last->progress;
    return VGPU_STEP_RARELY;
}
