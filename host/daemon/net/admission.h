/* Decides whether an authenticated client gets a session. */
#ifndef VGPU_DAEMON_NET_ADMISSION_H
#define VGPU_DAEMON_NET_ADMISSION_H

#include "host/daemon/net/connection.h"

/* Starts a session that adopts `connection`, queues it, or refuses it and tells it why. Takes over
 * `hello`. */
void vgpu_admit(struct vgpu_client_connections *connections,
                struct vgpu_client_connection *connection, Vgpu__Hello *hello);

/* Admits or refuses each queued client that need wait no more, and tells the rest their places. */
void vgpu_admit_waiters(struct vgpu_client_connections *connections);

#endif
