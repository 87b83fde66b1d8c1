/* The tenants' part of a snapshot (config/snapshot.h). Preforked workers and holds are left out. */
#ifndef VGPU_DAEMON_TENANT_TENANT_SNAPSHOT_H
#define VGPU_DAEMON_TENANT_TENANT_SNAPSHOT_H

#include "host/daemon/config/snapshot.h"
#include "host/daemon/tenant/tenant.h"

json_t *vgpu_tenants_save(const struct vgpu_tenants *tenants);

/* Each gets its last good settings. A forced refresh then reads the files. */
VGPU_MUST_CHECK vgpu_status vgpu_tenants_load(struct vgpu_tenants *tenants, const json_t *saved,
                                              struct vgpu_error *error);

#endif
