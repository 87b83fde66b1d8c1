/* Runs each device's schedule: reads the demand from the sessions' seats, and moves the gates in
 * the tenants' accounts. host/worker/quota/time_slice.h is the other side. */
#ifndef VGPU_DAEMON_TENANT_TIME_SLICES_H
#define VGPU_DAEMON_TENANT_TIME_SLICES_H

#include "host/daemon/tenant/tenant.h"

VGPU_MUST_CHECK vgpu_status vgpu_time_slices_init(struct vgpu_daemon *daemon);
void vgpu_time_slices_fini(struct vgpu_daemon *daemon);

/* With its first seat, and after its last. */
void vgpu_time_slices_join(struct vgpu_tenant *tenant);
void vgpu_time_slices_leave(struct vgpu_tenant *tenant);

/* Call it when demand or settings have changed, and now and then. It times itself while need be. */
void vgpu_time_slices_step(struct vgpu_daemon *daemon);

#endif
