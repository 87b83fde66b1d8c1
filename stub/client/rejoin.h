/* A session's connections after its first two. Private to the reconnect thread. */
#ifndef VGPU_CLIENT_REJOIN_H
#define VGPU_CLIENT_REJOIN_H

#include "codec/transport/resumable.h"
#include "proto/control.pb-c.h"
#include "stub/client/control_setup.h"

/* Connects, proves the session's key and sends `beat`. VGPU_NOT_FOUND, with the host's reason, if
 * the session is over. After a failure there is nothing to close. */
VGPU_MUST_CHECK vgpu_status vgpu_rejoin(struct vgpu_control_connection *out,
                                        const struct vgpu_control *control,
                                        struct vgpu_dialer *dialer, Vgpu__Purpose purpose,
                                        const struct vgpu_heartbeat *beat, int64_t deadline,
                                        struct vgpu_error *why);

/* A socket whose hang-up ends the session, or -1 if the host's is out of reach. It may have reached
 * another host, so it means nothing here until vgpu_rejoin_hear has succeeded on it. */
int vgpu_liveness_socket_open(const struct vgpu_control *control);

/* The daemon's answer to a greeting, with the outcomes of vgpu_rejoin. */
VGPU_MUST_CHECK vgpu_status vgpu_rejoin_hear(int fd, int64_t deadline, struct vgpu_error *why);

#endif
