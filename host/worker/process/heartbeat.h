/* Whether the client is still there. Over tls this keeps the channel's stream: it answers the
 * client's heartbeats, takes its new connections, and tells the daemon, which times the grace
 * period, when the stream breaks and mends. It ends the session by failing. For the main thread. */
#ifndef VGPU_WORKER_PROCESS_HEARTBEAT_H
#define VGPU_WORKER_PROCESS_HEARTBEAT_H

#include "codec/transport/transport.h"
#include "host/worker/process/handshake.h"

enum {
    VGPU_HEARTBEATS_POLL_COUNT = 1 + VGPU_RESUMABLE_POLL_COUNT
};

struct vgpu_heartbeats {
    int liveness_socket;           /* a socket whose hang-up is the client's end, or -1 */
    struct vgpu_resumable *stream; /* null unless the session can resume */
    struct vgpu_caller caller;
    uint32_t attempt;
    bool has_lost_caller, is_suspended, is_leaving;
};

#define VGPU_HEARTBEATS_INIT                                                                       \
    {                                                                                              \
        .liveness_socket = -1                                                                      \
    }

/* Before any other thread uses the transport. */
VGPU_MUST_CHECK vgpu_status vgpu_heartbeats_follow(struct vgpu_heartbeats *heartbeats,
                                                   struct vgpu_transport *transport);

void vgpu_heartbeats_poll(const struct vgpu_heartbeats *heartbeats,
                          struct pollfd fds[VGPU_HEARTBEATS_POLL_COUNT]);
VGPU_MUST_CHECK vgpu_status vgpu_heartbeats_tend(
    struct vgpu_heartbeats *heartbeats, const struct pollfd fds[VGPU_HEARTBEATS_POLL_COUNT]);

/* Takes over one who came through the door for heartbeats, or to resume. */
VGPU_MUST_CHECK vgpu_status vgpu_heartbeats_take(struct vgpu_heartbeats *heartbeats,
                                                 struct vgpu_caller *caller);

#endif
