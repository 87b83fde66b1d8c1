/* Decides whether an authenticated client gets a session. */
#ifndef VGPU_DAEMON_NET_ADMISSION_H
#define VGPU_DAEMON_NET_ADMISSION_H

#include "host/daemon/net/connection.h"

/* Starts a session that adopts `connection`, or refuses the connection and tells it why. */
void vgpu_admit(struct vgpu_sessions *sessions, struct vgpu_client_connection *connection,
                const X509 *certificate, const Vgpu__Hello *hello);

#endif
