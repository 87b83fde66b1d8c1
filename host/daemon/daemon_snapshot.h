/* The whole of a daemon's snapshot (config/snapshot.h). */
#ifndef VGPU_DAEMON_DAEMON_SNAPSHOT_H
#define VGPU_DAEMON_DAEMON_SNAPSHOT_H

#include "host/daemon/config/snapshot.h"
#include "host/daemon/parts.h"

json_t *vgpu_daemon_save(struct vgpu_daemon *daemon);

/* What must be there before the subsystems are made: the settings that only a restart can change,
 * the recipe, and what the probe found. It fails unless this program can adopt those workers. */
VGPU_MUST_CHECK vgpu_status vgpu_daemon_load_machine(struct vgpu_daemon *daemon,
                                                     const json_t *snapshot,
                                                     struct vgpu_error *error);

/* The rest, into subsystems that are still empty. */
VGPU_MUST_CHECK vgpu_status vgpu_daemon_load_subsystems(struct vgpu_daemon *daemon,
                                                        const json_t *snapshot,
                                                        struct vgpu_error *error);

#endif
