/* Opens a session's later connections: to resume, for heartbeats, and the liveness socket. Private
 * to the reconnect thread. */
#ifndef VGPU_CLIENT_REJOIN_H
#define VGPU_CLIENT_REJOIN_H

#include "codec/transport/resumable.h"
#include "proto/control.pb-c.h"
#include "stub/client/control.h"
#include "stub/client/dial.h"

/* Connects, proves the session's key and sends `heartbeat`. VGPU_NOT_FOUND, with the host's reason,
 * if the session is over. After a failure there is nothing to close. */
VGPU_MUST_CHECK vgpu_status vgpu_rejoin(struct vgpu_control_connection *out,
                                        const struct vgpu_control *control,
                                        struct vgpu_dialer *dialer, Vgpu__Purpose purpose,
                                        const struct vgpu_heartbeat *heartbeat, int64_t deadline,
                                        struct vgpu_error *why);

/* Opens the socket whose hang-up ends the session, or gives -1 if the host's is out of reach. It
 * may have reached another host, so it counts only after vgpu_rejoin_read_answer has succeeded on
 * it. */
int vgpu_liveness_socket_open(const struct vgpu_control *control);

/* Reads the daemon's answer to a greeting. The outcomes are those of vgpu_rejoin. */
VGPU_MUST_CHECK vgpu_status vgpu_rejoin_read_answer(int fd, int64_t deadline,
                                                    struct vgpu_error *why);

#endif
