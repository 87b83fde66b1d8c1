/* The sessions' part of a snapshot (config/snapshot.h), but for their connections. */
#ifndef VGPU_DAEMON_SESSION_SESSION_SNAPSHOT_H
#define VGPU_DAEMON_SESSION_SESSION_SNAPSHOT_H

#include "host/daemon/config/snapshot.h"
#include "host/daemon/session/session.h"

extern const struct vgpu_field vgpu_client_fields[];

json_t *vgpu_sessions_save(const struct vgpu_sessions *sessions);

/* After the tenants. */
VGPU_MUST_CHECK vgpu_status vgpu_sessions_load(struct vgpu_sessions *sessions, const json_t *saved,
                                               struct vgpu_error *error);

#endif
