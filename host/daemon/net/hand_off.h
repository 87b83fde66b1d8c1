/* Passes a connection that has sent a greeting to the session that the greeting names. */
#ifndef VGPU_DAEMON_NET_HAND_OFF_H
#define VGPU_DAEMON_NET_HAND_OFF_H

#include "host/daemon/session/session.h"

/* Sends a copy of `fd` to that session's worker. */
VGPU_MUST_CHECK vgpu_status vgpu_hand_off_pass(struct vgpu_sessions *sessions,
                                               const struct vgpu_greeting *greeting, int fd,
                                               bool local, struct vgpu_error *error);

/* Sends PROCEED, the answer to a greeting. */
vgpu_status vgpu_hand_off_proceed(int fd);

/* Finds the session that takes `fd` as its liveness socket, and sends PROCEED. Null if none does.
 */
struct vgpu_host_session *vgpu_hand_off_liveness_socket(struct vgpu_sessions *sessions,
                                                        const struct vgpu_greeting *greeting,
                                                        int fd);

#endif
