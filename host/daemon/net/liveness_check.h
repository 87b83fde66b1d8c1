/* A remote program that was killed looks like one whose network broke, so its session would hold
 * its memory through the grace period, just when its user starts it again. The tenant's next
 * program on that machine can see whether it is alive, so it is asked before it is admitted. */
#ifndef VGPU_DAEMON_NET_LIVENESS_CHECK_H
#define VGPU_DAEMON_NET_LIVENESS_CHECK_H

#include "host/daemon/net/connection.h"

/* True if the client has been asked, and will send another Hello. Otherwise this has ended the
 * sessions of the programs that `hello` says are gone. */
bool vgpu_liveness_check(const struct vgpu_sessions *sessions, struct vgpu_tenant *tenant,
                         struct vgpu_client_connection *connection, const Vgpu__Hello *hello);

#endif
