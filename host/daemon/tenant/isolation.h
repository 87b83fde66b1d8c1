/* Whether the driver, as the probe found it, can hold the declared tenants to their limits and keep
 * them apart. */
#ifndef VGPU_DAEMON_TENANT_ISOLATION_H
#define VGPU_DAEMON_TENANT_ISOLATION_H

#include "host/daemon/daemon.h"

/* For the start, and for each new session, since tenants and limits come later too. */
VGPU_MUST_CHECK vgpu_status vgpu_isolation_check(const struct vgpu_daemon *daemon,
                                                 struct vgpu_error *error);

#endif
