/* All the resumable streams of a tls transport, and the heartbeat that covers them. Number 0 is the
 * channel's own, and the rest are its stripes'. For the heartbeat's thread, except `window`. */
#ifndef VGPU_TRANSPORT_STREAMS_H
#define VGPU_TRANSPORT_STREAMS_H

#include "codec/transport/resumable.h"
#include "codec/transport/stripes.h"

enum {
    VGPU_STREAM_MAX = 1 + VGPU_STRIPE_MAX,
    VGPU_STREAMS_POLL_COUNT = VGPU_STREAM_MAX * VGPU_RESUMABLE_POLL_COUNT,
};

enum vgpu_heartbeat_flags {
    VGPU_HEARTBEAT_ASKS = 1 << 0,    /* for a heartbeat in answer */
    VGPU_HEARTBEAT_LEAVING = 1 << 1, /* the client will not come back after a break */
    VGPU_HEARTBEAT_ANSWERS = 1 << 2, /* and repeats the question's `stamp` */
    VGPU_HEARTBEAT_WANTS_STRIPES = 1 << 3,
    VGPU_HEARTBEAT_NOTICE = 1 << 4, /* one follows it; see codec/wire/notice.h */
};

/* As it is on the wire; docs/protocol.md is the reference. */
struct vgpu_heartbeat {
    uint32_t flags;
    uint32_t attempt; /* numbers the client's connections, so that a late one is dropped */
    uint32_t stream;  /* the one that a new connection is for */
    uint32_t delay;   /* of a round trip, in microseconds, as the client has measured it */
    int64_t stamp;    /* by the client's clock */
    struct vgpu_progress streams[VGPU_STREAM_MAX];
};

/* Null if there is none of that number. */
struct vgpu_resumable *vgpu_streams_find(const struct vgpu_transport *transport, unsigned number);

/* As a single stream's. */
void vgpu_streams_poll(const struct vgpu_transport *transport,
                       struct pollfd fds[VGPU_STREAMS_POLL_COUNT]);
bool vgpu_streams_handle(struct vgpu_transport *transport,
                         const struct pollfd fds[VGPU_STREAMS_POLL_COUNT]);

/* One with this side's progress, `delay`, and its wish for stripes. */
struct vgpu_heartbeat vgpu_streams_heartbeat(const struct vgpu_transport *transport, int64_t delay);

/* Takes the peer's acknowledgements, confirms the stripes that it has, and fits the windows.
 * VGPU_PROTOCOL if it claims more than was ever sent. */
VGPU_MUST_CHECK vgpu_status vgpu_streams_take_heartbeat(struct vgpu_transport *transport,
                                                        const struct vgpu_heartbeat *heartbeat,
                                                        int64_t delay);

/* How many bulk bytes may be unacknowledged, over all of them. Any thread may ask. */
size_t vgpu_streams_window(const struct vgpu_transport *transport);

#endif
