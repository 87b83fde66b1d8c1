#include "host/daemon/tenant/isolation.h"

/* Those that its own workers enforce. */
static bool has_limits(const struct vgpu_tenant *tenant)
{
    bool has_any =
        tenant->settings.cap < 100 || tenant->device_count != tenant->machine->driver->n_devices;
    for (size_t i = 0; i < VGPU_RESOURCES; i++)
        has_any |= tenant->settings.limits[i] != VGPU_UNLIMITED;
    return has_any;
}

vgpu_status vgpu_isolation_check(const struct vgpu_tenants *tenants, struct vgpu_error *error)
{
    if (tenants->machine->config->trust_tenants)
        return VGPU_OK;
    unsigned count = 0;
    bool are_limited = false;
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &tenants->list, place) {
        if (tenant->worker_count || vgpu_tenant_is_enabled(tenant)) {
            count++;
            are_limited |= has_limits(tenant);
        }
    }
    if (tenants->machine->driver->has_pageable_access && (count > 1 || are_limited))
        return vgpu_fail(error, VGPU_DENIED,
                         "the host's driver lets kernels write their worker's memory, so it can't "
                         "hold tenants to limits or keep them apart; load nvidia-uvm with "
                         "uvm_disable_hmm=1 (on Grace, uvm_ats_mode=0 too), or accept the risk "
                         "with trust_tenants = yes");
    if (!tenants->machine->driver->clears_memory && tenants->machine->config->zero_memory &&
        count > 1)
        return vgpu_fail(error, VGPU_DENIED,
                         "the host has not seen its driver clear freed memory, so one tenant might "
                         "read another's data; start it with check_driver = yes and room on each "
                         "device, see `vgpu-host probe`, or accept the risk with trust_tenants = "
                         "yes");
    return VGPU_OK;
}
