/* Whether a worker that got out of its sandbox could change whom the host trusts. */
#ifndef VGPU_DAEMON_TENANT_PERMISSIONS_H
#define VGPU_DAEMON_TENANT_PERMISSIONS_H

#include "host/daemon/tenant/worker_process.h"

/* Fails if workers may write the host's folder, a file there that grants anything, or the socket's
 * folder. Of workers that stay the host's own user, it can only ask that nobody else may. */
VGPU_MUST_CHECK vgpu_status vgpu_permissions_check(const struct vgpu_worker_recipe *recipe,
                                                   struct vgpu_error *error);

#endif
