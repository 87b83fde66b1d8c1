/* Ends sessions that exceed a limit in a way that no call could be refused for: RAM, device memory
 * that the driver took by itself, and a kernel that keeps running. docs/quotas.md has the rules. */
#ifndef VGPU_DAEMON_SESSION_OVERUSE_H
#define VGPU_DAEMON_SESSION_OVERUSE_H

#include "host/daemon/session/ram_guard.h"
#include "host/daemon/session/session.h"

/* Measures the workers' RAM, publishes each tenant's limit, and ends sessions far over one. */
void vgpu_overuse_check(struct vgpu_sessions *sessions, struct vgpu_ram_guard *guard);

#endif
