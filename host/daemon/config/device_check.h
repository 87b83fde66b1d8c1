/* Compares a tenant's config with a host's devices, for the daemon and for the commands that write
 * configs. One folder may serve hosts that differ, so a mismatch is only a warning. */
#ifndef VGPU_DAEMON_CONFIG_DEVICE_CHECK_H
#define VGPU_DAEMON_CONFIG_DEVICE_CHECK_H

#include "host/daemon/config/tenant_config.h"
#include "proto/control.pb-c.h"

/* Gives the host's numbers of the tenant's devices, in the tenant's order, and their count. Logs a
 * warning for each device that is not there, and for a memory limit that can have no effect. Of
 * `driver` it reads only the devices' UUIDs and sizes. */
size_t vgpu_devices_resolve(const char *tenant, const struct vgpu_tenant_config *settings,
                            const Vgpu__WorkerReady *driver, uint8_t devices[VGPU_HOST_DEVICE_MAX]);

#endif
