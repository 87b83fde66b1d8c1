/* Decides which tenant may launch on one device. This is only the policy: it has no clock, socket
 * or memory of its own, and time_slices.h drives it.
 *
 * A GPU multiplexes processes, so the time that one tenant's work takes says little while another's
 * runs. Therefore one tenant at a time holds the time slice, and is charged until its work drains.
 * The next slice goes to the waiting tenant that has had least for its weight. A tenant with no
 * rival and no cap is free: nothing is timed, and it never waits. */
#ifndef VGPU_DAEMON_TENANT_SCHEDULE_H
#define VGPU_DAEMON_TENANT_SCHEDULE_H

#include <sys/queue.h>

#include "codec/base/clock.h"
#include "host/common/account.h"

#define VGPU_SCHEDULE_TICK VGPU_MILLISECOND

/* For a tenant that needs several devices at once; see gang.h. */
enum vgpu_cue {
    VGPU_CUE_NONE,
    VGPU_CUE_HELD_BACK, /* it gets no time slice, and loses any that it has */
    VGPU_CUE_CALLED,    /* it gets the next time slice, and keeps it */
};

/* One tenant's state on the device. It starts as zeros, and outlasts the tenant's sessions, so that
 * time used past a cap is not forgotten. */
struct vgpu_claim {
    /* The caller sets these before each step. */
    unsigned weight, cap;
    unsigned demand;           /* of all its sessions together */
    uint64_t busy_nanoseconds; /* their running total */
    enum vgpu_cue cue;
    bool is_idle_here; /* though its demand may be busy, for another device */

    /* A step sets these. */
    enum vgpu_gate gate;
    uint64_t charged_nanoseconds;

    LIST_ENTRY(vgpu_claim) place;
    uint64_t seen_nanoseconds;
    int64_t seen_at, rival_until, active_at;
    int64_t chargeable; /* time that has passed, and has not been charged */
    int64_t credit;     /* what its cap still allows */
    int64_t progress;   /* its time, divided by its weight */
};

struct vgpu_schedule {
    LIST_HEAD(, vgpu_claim) claims;
    struct vgpu_claim *holder; /* its gate is open, or its work is draining */
    int64_t since;             /* when that gate last moved */
    bool holder_was_busy;      /* already when its time slice began */
    int64_t progress;          /* of the latest to get a time slice */
};

enum vgpu_schedule_need {
    VGPU_STEP_RARELY, /* and whenever demand changes behind a closed gate */
    VGPU_STEP_EACH_TICK,
    VGPU_STEP_AT_ONCE, /* a gate closed: publish that, then read the demand again */
};

void vgpu_schedule_join(struct vgpu_schedule *schedule, struct vgpu_claim *claim);
void vgpu_schedule_leave(struct vgpu_schedule *schedule, struct vgpu_claim *claim);

/* Whether the claim is within its cap, and no tenant that could use the device should go first. */
bool vgpu_schedule_is_due(const struct vgpu_schedule *schedule, const struct vgpu_claim *claim,
                          int64_t now);

/* Whether its cap lets it have a time slice. */
bool vgpu_claim_has_credit(const struct vgpu_claim *claim);

enum vgpu_schedule_need vgpu_schedule_step(struct vgpu_schedule *schedule, int64_t now);

#endif
