/* Takes a connection that has greeted to the session that it names. */
#ifndef VGPU_DAEMON_NET_HAND_OFF_H
#define VGPU_DAEMON_NET_HAND_OFF_H

#include "host/daemon/session/session.h"

/* Sends a copy of `fd` to that session's worker. */
VGPU_MUST_CHECK vgpu_status vgpu_hand_off_pass(struct vgpu_daemon *daemon,
                                               const struct vgpu_greeting *greeting, int fd,
                                               bool local, struct vgpu_error *error);

/* Tells the other end that its greeting was heard. */
vgpu_status vgpu_hand_off_proceed(int fd);

/* The session that takes `fd` as its liveness socket, of which the client has been told; or null.
 */
struct vgpu_host_session *vgpu_hand_off_tie(struct vgpu_daemon *daemon,
                                            const struct vgpu_greeting *greeting, int fd);

#endif
