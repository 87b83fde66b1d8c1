/* Tells a client what its tenant could have here, so that it can choose among hosts, and finds the
 * devices that it then asks for. A query may ask for a hold. */
#ifndef VGPU_DAEMON_NET_CAPACITY_H
#define VGPU_DAEMON_NET_CAPACITY_H

#include "host/daemon/net/connection.h"

/* Sends the Capacity. `hold` may be null. The caller gives up the connection. */
void vgpu_capacity_send(struct vgpu_sessions *sessions, struct vgpu_tenant *tenant,
                        struct vgpu_client_connection *connection, bool is_full,
                        const Vgpu__HoldRequest *hold);

/* The places for sessions that all tenants' holds keep. */
unsigned vgpu_capacity_count_held(const struct vgpu_tenants *tenants);

/* Finds the devices that the Hello names, which must be the tenant's. */
VGPU_MUST_CHECK vgpu_status vgpu_capacity_find_devices(const struct vgpu_tenant *tenant,
                                                       const Vgpu__Hello *hello,
                                                       struct vgpu_device_list *list,
                                                       struct vgpu_error *error);

#endif
