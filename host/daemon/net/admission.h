/* Decides whether an authenticated client gets a session. */
#ifndef VGPU_DAEMON_NET_ADMISSION_H
#define VGPU_DAEMON_NET_ADMISSION_H

#include "host/daemon/net/peer.h"

/* Starts a session that adopts `peer`, or refuses the peer and tells it why. */
void vgpu_admit(struct vgpu_daemon *daemon, struct vgpu_peer *peer, const X509 *certificate,
                const Vgpu__Hello *hello);

#endif
