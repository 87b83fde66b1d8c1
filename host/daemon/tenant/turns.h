/* Runs each device's schedule: reads the demand from the sessions' seats, and moves the gates in
 * the tenants' accounts. host/worker/quota/turn.h is the other side. */
#ifndef VGPU_DAEMON_TENANT_TURNS_H
#define VGPU_DAEMON_TENANT_TURNS_H

#include "host/daemon/tenant/tenant.h"

VGPU_MUST_CHECK vgpu_status vgpu_turns_init(struct vgpu_daemon *daemon);
void vgpu_turns_fini(struct vgpu_daemon *daemon);

/* With its first seat, and after its last. */
void vgpu_turns_join(struct vgpu_tenant *tenant);
void vgpu_turns_leave(struct vgpu_tenant *tenant);

/* Call it when demand or settings have changed, and now and then. It times itself while need be. */
void vgpu_turns_step(struct vgpu_daemon *daemon);

#endif
