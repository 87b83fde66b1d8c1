/* A remote program that was killed looks like one whose network broke, so its session would hold
 * its memory through the grace period, just when its user starts it again. The tenant's next
 * program on that machine can tell which it was, and is asked before it is admitted. */
#ifndef VGPU_DAEMON_NET_LIVENESS_CHECK_H
#define VGPU_DAEMON_NET_LIVENESS_CHECK_H

#include "host/daemon/session/session.h"

/* True if the connection has been asked, and will send another Hello. Otherwise this has ended the
 * sessions of the programs that `hello` says are gone. */
bool vgpu_liveness_check(struct vgpu_tenant *tenant, struct vgpu_client_connection *connection,
                         const Vgpu__Hello *hello);

#endif
