/* Tells whether the client is still there. Over TLS it also keeps the resumable streams going: it
 * answers the client's heartbeats, takes its new connections, and tells the daemon when the
 * channel's breaks and resumes. The daemon times the grace period. If a function here fails, the
 * session ends. For the main thread. */
#ifndef VGPU_WORKER_PROCESS_HEARTBEAT_H
#define VGPU_WORKER_PROCESS_HEARTBEAT_H

#include "codec/transport/transport.h"
#include "codec/wire/notice.h"
#include "host/worker/process/handshake.h"

enum {
    VGPU_HEARTBEATS_POLL_COUNT = 1 + VGPU_STREAMS_POLL_COUNT
};

struct vgpu_heartbeats {
    int liveness_socket;              /* a socket whose hang-up is the client's end, or -1 */
    struct vgpu_transport *transport; /* null unless it is TLS */
    struct vgpu_incoming connection;
    uint32_t attempts[VGPU_STREAM_MAX]; /* the latest for each; the heartbeats count as the first */
    int64_t delay;
    struct vgpu_notice notice; /* the latest; its text is empty if there was none */
    bool has_lost_connection, is_suspended, is_leaving;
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
VGPU_MUST_CHECK vgpu_status vgpu_heartbeats_serve(
    struct vgpu_heartbeats *heartbeats, const struct pollfd fds[VGPU_HEARTBEATS_POLL_COUNT]);

/* Passes a notice on to the client, and again whenever that reconnects. */
VGPU_MUST_CHECK vgpu_status vgpu_heartbeats_tell(struct vgpu_heartbeats *heartbeats,
                                                 const Vgpu__WorkerNotice *notice);

/* Takes over a connection that has finished its handshake, and is for heartbeats, for a stripe or
 * to resume. */
VGPU_MUST_CHECK vgpu_status vgpu_heartbeats_take(struct vgpu_heartbeats *heartbeats,
                                                 struct vgpu_incoming *connection);

#endif
