/* Whether the driver, as the probe found it, can hold the tenants to their limits and keep
 * them apart. */
#ifndef VGPU_DAEMON_TENANT_ISOLATION_H
#define VGPU_DAEMON_TENANT_ISOLATION_H

#include "host/daemon/tenant/tenant.h"

/* Called at the start and for each new session, since tenants and limits can be added later. */
VGPU_MUST_CHECK vgpu_status vgpu_isolation_check(const struct vgpu_tenants *tenants,
                                                 struct vgpu_error *error);

#endif
