/* Lets a session finish a collective that others began before the tenant's gate closed.
 *
 * A session is in its tenant's gang once it shares memory or an event with another, or launches on
 * a second device, since its kernels may then spin until another's have run. Such a kernel can't be
 * withdrawn, and is charged meanwhile. If the other's launch waited for the next time slice, a cap
 * would put that off for ever. So behind a closed gate a member may still launch:
 *
 * - while a busy member has made more launches since the gang last rested. Ranks that run the same
 *   program so stop at the same place.
 * - one at a time, while a member's work is stalled. A long kernel looks the same, so a member that
 *   both stalls and helps gets more patient each time, and two of those can't keep each other
 * going.
 *
 * Work that has not started counts for neither. Behind a kernel that never ends, the second kind
 * soon slows to a fifth of the time.
 *
 * host/daemon/tenant/gang.h lines up the slices. All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_GANG_H
#define VGPU_WORKER_QUOTA_GANG_H

#include "host/worker/core/session.h"

static inline bool vgpu_is_in_gang(const struct vgpu_session *session)
{
    return session->tenancy.seat->room.shares_memory ||
           session->launched_on & (session->launched_on - 1);
}

/* A session on one device. All zero but for the ordinal is a new one. */
struct vgpu_gang_member {
    unsigned ordinal;
    uint32_t rests; /* the account's, when the rest of this was reset */
    uint64_t launches;
    unsigned doublings; /* of its patience */
    bool has_stalled;
    int64_t extra_time;  /* of its extra launches but the latest */
    int64_t extra_began; /* of its latest launch, if that was an extra one; or zero */
};

/* In rising order of what they allow. */
enum vgpu_gang_need {
    VGPU_GANG_IDLE,    /* no other member has work running */
    VGPU_GANG_BUSY,    /* one has, and may soon need this one */
    VGPU_GANG_STALLED, /* one was still stalled after this one's work had ended */
    VGPU_GANG_AHEAD,
};

/* `ended` is when the member's own work was last seen to progress. */
enum vgpu_gang_need vgpu_gang_need(const struct vgpu_session *session,
                                   struct vgpu_gang_member *member, int64_t ended);

/* Before each timed launch, and before the demand that shows it. An extra one passes a closed gate
 * only because some work is stalled. */
void vgpu_gang_count(struct vgpu_session *session, struct vgpu_gang_member *member, bool is_extra,
                     int64_t ended);

/* After each look at its running work, which began at `looked`. */
void vgpu_gang_report(struct vgpu_session *session, struct vgpu_gang_member *member,
                      bool has_started, int64_t progressed, int64_t looked);

#endif
