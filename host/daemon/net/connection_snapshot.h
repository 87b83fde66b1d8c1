/* The connections' part of a snapshot (config/snapshot.h): those that are pending, queued or a
 * session's. One in the middle of its TLS handshake is left out, and so is closed by an upgrade. */
#ifndef VGPU_DAEMON_NET_CONNECTION_SNAPSHOT_H
#define VGPU_DAEMON_NET_CONNECTION_SNAPSHOT_H

#include "host/daemon/config/snapshot.h"
#include "host/daemon/net/connection.h"

bool vgpu_client_connections_have_handshakes(const struct vgpu_client_connections *connections);

/* Moves every control connection's TLS into a relay, which must come before a snapshot that is to
 * be served. They go on working here. A failure changes none of them. */
VGPU_MUST_CHECK vgpu_status vgpu_client_connections_relay(
    struct vgpu_client_connections *connections, struct vgpu_error *error);

json_t *vgpu_client_connections_save(const struct vgpu_client_connections *connections);

/* After the sessions. */
bool vgpu_client_connections_load(struct vgpu_client_connections *connections, const json_t *saved);

#endif
