/* Each tenant's folder of cached images and uploads. Its workers fill it and bound it. The daemon
 * only gives it to them, and frees the uploads that a tenant may no longer keep. */
#ifndef VGPU_DAEMON_TENANT_CACHE_FOLDER_H
#define VGPU_DAEMON_TENANT_CACHE_FOLDER_H

#include "host/daemon/tenant/tenant.h"

/* For a worker, which gets only its own tenant's. With -1, the session just keeps nothing. */
int vgpu_cache_folder_open(const struct vgpu_tenant *tenant);

/* The bytes in its upload cache. */
uint64_t vgpu_cache_folder_uploads(const struct vgpu_tenant *tenant);

/* Trims each upload cache to its tenant's limit, and empties those that have no tenant. That may
 * take minutes, so a child process does it. False if none could be started. */
bool vgpu_cache_folders_sweep(const struct vgpu_tenants *tenants);

#endif
