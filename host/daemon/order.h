/* What a worker is told and given because of its tenant. */
#ifndef VGPU_DAEMON_ORDER_H
#define VGPU_DAEMON_ORDER_H

#include "host/daemon/tenant.h"

/* It points into itself, so it can't be moved. */
struct vgpu_tenant_order {
    struct vgpu_worker_order order;
    Vgpu__HostDevice *devices[VGPU_HOST_DEVICE_MAX];
};

VGPU_MUST_CHECK vgpu_status vgpu_tenant_order_init(struct vgpu_tenant_order *order,
                                                   struct vgpu_tenant *tenant,
                                                   struct vgpu_error *error);
void vgpu_tenant_order_fini(struct vgpu_tenant_order *order);

#endif
