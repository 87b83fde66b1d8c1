/* Compares a tenant's settings with a host's devices. */
#ifndef VGPU_DAEMON_CONFIG_DEVICE_CHECK_H
#define VGPU_DAEMON_CONFIG_DEVICE_CHECK_H

#include "host/daemon/config/tenant_config.h"
#include "proto/control.pb-c.h"

/* Gives the host's numbers for the tenant's devices, in its order, and returns how many. */
size_t vgpu_devices_resolve(const struct vgpu_tenant_config *settings,
                            const Vgpu__WorkerReady *driver, uint8_t devices[VGPU_HOST_DEVICE_MAX]);

/* Works out its limits and reservations in bytes. */
void vgpu_devices_apply_sizes(struct vgpu_tenant_config *settings, const Vgpu__WorkerReady *driver);

/* Logs a warning for each setting that does not suit them. With swap, a quota may well be larger
 * than its device. */
void vgpu_devices_check(const char *tenant, const struct vgpu_tenant_config *settings,
                        const Vgpu__WorkerReady *driver, bool has_swap);

#endif
