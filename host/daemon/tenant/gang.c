#include "host/daemon/tenant/gang.h"

/* A device stays in the gang for this long after its last demand. */
#define MEMBER_TIME VGPU_SECOND

_Static_assert(VGPU_HOST_DEVICE_MAX <= 64, "a bit for each");

/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration */
#define FOREACH_DEVICE(device, gang)                                                               \
    for (uint64_t left_ = (gang)->devices, device;                                                 \
         left_ && (device = (uint64_t)__builtin_ctzll(left_), true); left_ &= left_ - 1)
/* NOLINTEND(bugprone-macro-parentheses) */

void vgpu_gangs_join(struct vgpu_gangs *gangs, struct vgpu_gang *gang)
{
    LIST_INSERT_HEAD(&gangs->all, gang, place);
    for (size_t i = 0; i < gangs->device_count; i++)
        vgpu_schedule_join(&gangs->schedules[i], &gang->claims[i]);
}

void vgpu_gangs_leave(struct vgpu_gangs *gangs, struct vgpu_gang *gang)
{
    LIST_REMOVE(gang, place);
    for (size_t i = 0; i < gangs->device_count; i++) {
        vgpu_schedule_leave(&gangs->schedules[i], &gang->claims[i]);
        gang->member_until[i] = 0;
    }
}

/* A device on which the tenant is free has no slices to line up. */
static void find_devices(struct vgpu_gang *gang, size_t device_count, int64_t now)
{
    gang->devices = 0;
    for (size_t i = 0; i < device_count; i++) {
        gang->claims[i].cue = VGPU_CUE_NONE;
        gang->claims[i].is_idle_here = !(gang->claims[i].demand & VGPU_DEMAND_BUSY);
        if (gang->claims[i].demand & VGPU_DEMAND_IN_GANG)
            gang->member_until[i] = now + MEMBER_TIME;
        if (gang->member_until[i] > now && gang->claims[i].gate != VGPU_GATE_FREE)
            gang->devices |= UINT64_C(1) << i;
    }
    if (__builtin_popcountll(gang->devices) < 2)
        gang->devices = 0;
}

/* What it needs of one device, it needs of all. True if it could use a slice on each. */
static bool share_demand(struct vgpu_gang *gang)
{
    unsigned demand = 0;
    bool has_credit = true;
    FOREACH_DEVICE (device, gang)
        demand |= gang->claims[device].demand & (VGPU_DEMAND_BUSY | VGPU_DEMAND_WANTS);
    FOREACH_DEVICE (device, gang) {
        gang->claims[device].demand |= demand;
        has_credit &= vgpu_claim_has_credit(&gang->claims[device]);
    }
    return demand & VGPU_DEMAND_WANTS && has_credit;
}

static bool has_all_slices(const struct vgpu_gang *gang)
{
    FOREACH_DEVICE (device, gang) {
        if (gang->claims[device].gate == VGPU_GATE_CLOSED)
            return false;
    }
    return gang->devices != 0;
}

static void set_cue(struct vgpu_gang *gang, enum vgpu_cue cue)
{
    gang->cue = cue;
    FOREACH_DEVICE (device, gang)
        gang->claims[device].cue = cue;
}

/* How much more than its rivals it has had, on the device where that is most. INT64_MAX if it
 * should not be called now. */
static int64_t lead_of(const struct vgpu_gangs *gangs, const struct vgpu_gang *gang, int64_t now)
{
    if (gang->cue != VGPU_CUE_HELD_BACK || !gang->devices)
        return INT64_MAX;
    int64_t lead = INT64_MIN;
    FOREACH_DEVICE (device, gang) {
        const struct vgpu_schedule *schedule = &gangs->schedules[device];
        const struct vgpu_claim *claim = &gang->claims[device];
        if (!(claim->demand & VGPU_DEMAND_WANTS) || !vgpu_schedule_is_due(schedule, claim, now))
            return INT64_MAX;
        lead = VGPU_MAX(lead, claim->progress - schedule->progress);
    }
    return lead;
}

static void call_next(struct vgpu_gangs *gangs, int64_t now)
{
    struct vgpu_gang *first = NULL, *gang;
    int64_t least = INT64_MAX;
    LIST_FOREACH (gang, &gangs->all, place) {
        int64_t lead = lead_of(gangs, gang, now);
        if (lead < least) {
            least = lead;
            first = gang;
        }
    }
    if (first)
        set_cue(first, VGPU_CUE_CALLED);
}

/* After the schedules have moved. True if one of its slices has just ended, and the rest must. */
static bool follow_slices(struct vgpu_gangs *gangs, struct vgpu_gang *gang, int64_t now)
{
    if (gang->cue == VGPU_CUE_CALLED && has_all_slices(gang)) {
        set_cue(gang, VGPU_CUE_NONE);
        FOREACH_DEVICE (device, gang)
            gangs->schedules[device].since = now;
    }
    if (gang->cue != VGPU_CUE_NONE || has_all_slices(gang))
        return false;
    set_cue(gang, VGPU_CUE_HELD_BACK);
    return gang->devices != 0;
}

enum vgpu_schedule_need vgpu_gangs_step(struct vgpu_gangs *gangs, int64_t now)
{
    struct vgpu_gang *gang;
    LIST_FOREACH (gang, &gangs->all, place) {
        uint64_t before = gang->devices;
        find_devices(gang, gangs->device_count, now);
        bool could_run = share_demand(gang);
        /* A called gang that grows must be due on the new device too. */
        bool stays = gang->cue == VGPU_CUE_CALLED ? could_run && !(gang->devices & ~before)
                                                  : has_all_slices(gang);
        set_cue(gang, stays ? gang->cue : VGPU_CUE_HELD_BACK);
    }
    call_next(gangs, now);
    enum vgpu_schedule_need most = VGPU_STEP_RARELY;
    for (size_t i = 0; i < gangs->device_count; i++) {
        enum vgpu_schedule_need need = vgpu_schedule_step(&gangs->schedules[i], now);
        most = VGPU_MAX(most, need);
    }
    LIST_FOREACH (gang, &gangs->all, place) {
        if (follow_slices(gangs, gang, now))
            most = VGPU_STEP_AT_ONCE;
    }
    return most;
}

enum vgpu_gate vgpu_gang_gate(const struct vgpu_gang *gang, size_t device)
{
    const struct vgpu_claim *claim = &gang->claims[device];
    return claim->gate == VGPU_GATE_OPEN && claim->cue != VGPU_CUE_NONE ? VGPU_GATE_CLOSED
                                                                        : claim->gate;
}
