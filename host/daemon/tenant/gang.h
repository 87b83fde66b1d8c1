/* Gives a tenant its time slices on several devices together, when its kernels on them may wait for
 * one another, as those of a collective do. With a slice on only some, it would spin there, and two
 * such tenants could each hold what the other needs. Like schedule.h, this is only the policy.
 *
 * A gang waits, holding nothing, until it is due on all of its devices. It is then called on all at
 * once. It keeps each slice that it gets, but no gate opens until it has them all. No device has
 * two gangs called, so none waits for another. When one slice ends, they all do. */
#ifndef VGPU_DAEMON_TENANT_GANG_H
#define VGPU_DAEMON_TENANT_GANG_H

#include "host/daemon/tenant/schedule.h"

/* One for each tenant. It starts as zeros. */
struct vgpu_gang {
    struct vgpu_claim claims[VGPU_HOST_DEVICE_MAX];

    LIST_ENTRY(vgpu_gang) place;
    enum vgpu_cue cue; /* VGPU_CUE_NONE while it has its slices */
    uint64_t devices;  /* a bit for each; none, or at least two */
    int64_t member_until[VGPU_HOST_DEVICE_MAX];
};

struct vgpu_gangs {
    size_t device_count;
    struct vgpu_schedule schedules[VGPU_HOST_DEVICE_MAX];
    LIST_HEAD(, vgpu_gang) all;
};

void vgpu_gangs_join(struct vgpu_gangs *gangs, struct vgpu_gang *gang);
void vgpu_gangs_leave(struct vgpu_gangs *gangs, struct vgpu_gang *gang);

/* Steps every device's schedule. The caller sets each claim's inputs first, but for its cue. */
enum vgpu_schedule_need vgpu_gangs_step(struct vgpu_gangs *gangs, int64_t now);

/* What the tenant's workers should see. */
enum vgpu_gate vgpu_gang_gate(const struct vgpu_gang *gang, size_t device);

#endif
