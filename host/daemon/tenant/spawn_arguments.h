/* The part of a worker's spawn arguments that depends on its tenant. */
#ifndef VGPU_DAEMON_TENANT_SPAWN_ARGUMENTS_H
#define VGPU_DAEMON_TENANT_SPAWN_ARGUMENTS_H

#include "host/daemon/tenant/tenant.h"

/* It points into itself, so it can't be moved. */
struct vgpu_tenant_spawn {
    struct vgpu_spawn_arguments arguments;
    Vgpu__Sandbox sandbox;
    Vgpu__HostDevice *devices[VGPU_HOST_DEVICE_MAX];
};

VGPU_MUST_CHECK vgpu_status vgpu_tenant_spawn_init(struct vgpu_tenant_spawn *spawn,
                                                   struct vgpu_tenant *tenant,
                                                   struct vgpu_error *error);
void vgpu_tenant_spawn_fini(struct vgpu_tenant_spawn *spawn);

/* Limits the worker to these devices, if any are given. True if that changes the arguments, so that
 * the tenant's preforked worker can't be used. */
bool vgpu_tenant_spawn_narrow(struct vgpu_tenant_spawn *spawn, const struct vgpu_tenant *tenant,
                              const uint8_t *devices, size_t count);

#endif
