/* Tries the driver in a worker, since the daemon never loads it. */
#ifndef VGPU_DAEMON_TENANT_PROBE_H
#define VGPU_DAEMON_TENANT_PROBE_H

#include "host/daemon/tenant/worker_process.h"

/* Waits while a throw-away worker starts the driver, and reaps it. It logs what the sandbox lacks
 * here, and which assumptions failed. The caller frees `*found`, which is set if the driver
 * started, even if a failed assumption then makes this fail. */
VGPU_MUST_CHECK vgpu_status vgpu_worker_probe(struct vgpu_worker_recipe *recipe, bool tries_parking,
                                              Vgpu__WorkerReady **found, struct vgpu_error *error);

#endif
