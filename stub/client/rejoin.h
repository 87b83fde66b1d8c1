/* Opens a session's later connections: to resume, for heartbeats, for stripes, and the liveness
 * socket. Private to the reconnect thread and the threads that it starts. */
#ifndef VGPU_CLIENT_REJOIN_H
#define VGPU_CLIENT_REJOIN_H

#include "codec/base/clock.h"
#include "codec/transport/streams.h"
#include "proto/control.pb-c.h"
#include "stub/client/control.h"
#include "stub/client/dial.h"

/* How long one attempt may take, and the pauses between attempts, which double. */
#define VGPU_REJOIN_TIME (5 * VGPU_SECOND)
#define VGPU_REJOIN_FIRST_PAUSE (2 * VGPU_MILLISECOND)
#define VGPU_REJOIN_LONGEST_PAUSE (500 * VGPU_MILLISECOND)

/* Connects, proves the session's key, sends `heartbeat` and waits for the worker's answer, which
 * replaces it except for a new stripe. VGPU_NOT_FOUND, with the host's reason, if the session is
 * over. After a failure there is nothing to close. */
VGPU_MUST_CHECK vgpu_status vgpu_rejoin(struct vgpu_control_connection *out,
                                        const struct vgpu_control *control,
                                        struct vgpu_dialer *dialer, Vgpu__Purpose purpose,
                                        struct vgpu_heartbeat *heartbeat, int64_t deadline,
                                        struct vgpu_error *why);

/* Moves the socket of a connection that was made to resume into its stream. If the worker cannot
 * have `received` that many bytes, it shuts the stream. */
VGPU_MUST_CHECK vgpu_status vgpu_rejoin_resume(struct vgpu_control_connection *connection,
                                               struct vgpu_resumable *stream, uint64_t received);

/* Opens the socket whose hang-up ends the session, or gives -1 if the host's is out of reach. It
 * may have reached another host, so it counts only after vgpu_rejoin_read_answer has succeeded on
 * it. */
int vgpu_liveness_socket_open(const struct vgpu_control *control);

/* Reads the daemon's answer to a greeting. The outcomes are those of vgpu_rejoin. */
VGPU_MUST_CHECK vgpu_status vgpu_rejoin_read_answer(int fd, int64_t deadline,
                                                    struct vgpu_error *why);

#endif
