/* What a worker is told and given because of its tenant. */
#ifndef VGPU_DAEMON_TENANT_ORDER_H
#define VGPU_DAEMON_TENANT_ORDER_H

#include "host/daemon/tenant/tenant.h"

/* It points into itself, so it can't be moved. */
struct vgpu_tenant_order {
    struct vgpu_worker_order order;
    Vgpu__Sandbox sandbox;
    Vgpu__HostDevice *devices[VGPU_HOST_DEVICE_MAX];
};

VGPU_MUST_CHECK vgpu_status vgpu_tenant_order_init(struct vgpu_tenant_order *order,
                                                   struct vgpu_tenant *tenant,
                                                   struct vgpu_error *error);
void vgpu_tenant_order_fini(struct vgpu_tenant_order *order);

/* Shows the worker just these devices, if any are given. True if that changes the order, which then
 * doesn't suit the tenant's spare. */
bool vgpu_tenant_order_narrow(struct vgpu_tenant_order *order, const struct vgpu_tenant *tenant,
                              const uint8_t *devices, size_t count);

#endif
