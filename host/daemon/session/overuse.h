/* Ends sessions that hold what no call was there to refuse: RAM, device memory that the driver took
 * by itself, and device time in a kernel that runs on. docs/quotas.md has the rules. */
#ifndef VGPU_DAEMON_SESSION_OVERUSE_H
#define VGPU_DAEMON_SESSION_OVERUSE_H

#include "host/daemon/tenant/tenant.h"

/* Measures the workers' RAM, tells each tenant's workers their limit, and ends those too far over.
 */
void vgpu_overuse_check(struct vgpu_daemon *daemon);

/* The tenant's host_memory, in bytes. */
uint64_t vgpu_tenant_ram_limit(const struct vgpu_tenant *tenant);

#endif
