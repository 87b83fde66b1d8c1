/* What a sidecar is told of its tenant's devices, so that it can choose among hosts, and the
 * devices that it then asks for. An offer reserves nothing. */
#ifndef VGPU_DAEMON_NET_CAPACITY_H
#define VGPU_DAEMON_NET_CAPACITY_H

#include "host/daemon/session/session.h"

/* Ends the caller's use of the connection. */
void vgpu_capacity_make(const struct vgpu_tenant *tenant, struct vgpu_client_connection *connection,
                        bool is_full);

/* Finds the devices that the Hello names, which must be the tenant's. */
VGPU_MUST_CHECK vgpu_status vgpu_capacity_redeem(const struct vgpu_tenant *tenant,
                                                 const Vgpu__Hello *hello,
                                                 struct vgpu_device_list *list,
                                                 struct vgpu_error *error);

#endif
