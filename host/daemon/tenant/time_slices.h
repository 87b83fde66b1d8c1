/* Runs each device's schedule: reads the demand from the sessions' seats, and moves the gates in
 * the tenants' accounts. host/worker/quota/time_slice.h is the other side. */
#ifndef VGPU_DAEMON_TENANT_TIME_SLICES_H
#define VGPU_DAEMON_TENANT_TIME_SLICES_H

#include "host/daemon/tenant/gang.h"
#include "host/daemon/tenant/machine.h"

struct vgpu_tenant;

struct vgpu_time_slices {
    struct vgpu_gangs gangs;
    struct event *timer;
};

/* `fini` may follow a failure, or be given zeros. */
VGPU_MUST_CHECK vgpu_status vgpu_time_slices_init(struct vgpu_time_slices *slices,
                                                  const struct vgpu_machine *machine);
void vgpu_time_slices_fini(struct vgpu_time_slices *slices);

/* A tenant joins when it takes its first seat, and leaves when it releases its last. */
void vgpu_time_slices_join(struct vgpu_time_slices *slices, struct vgpu_tenant *tenant);
void vgpu_time_slices_leave(struct vgpu_time_slices *slices, struct vgpu_tenant *tenant);

/* Call it when demand or settings change, and now and then. Under contention it sets its own timer.
 */
void vgpu_time_slices_step(struct vgpu_time_slices *slices);

#endif
