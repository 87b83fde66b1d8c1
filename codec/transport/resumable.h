/* A resumable stream: bytes in each direction that can outlive their socket. The tls transport
 * writes its records into one, and a new socket continues from the first byte that the peer lacks.
 * So nothing is lost or repeated, and keeping bytes for replay costs no copy.
 *
 * As with a transport, one thread sends while another receives and a third waits in `await_watch`.
 * A fourth exchanges heartbeats with the peer on another connection, and replaces broken sockets.
 * That is the reconnect thread in a client, and the main thread in a worker. */
#ifndef VGPU_CODEC_TRANSPORT_RESUMABLE_H
#define VGPU_CODEC_TRANSPORT_RESUMABLE_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "codec/base/status.h"

enum vgpu_progress_flags {
    VGPU_PROGRESS_OPEN = 1 << 0,   /* the stream exists */
    VGPU_PROGRESS_BEHIND = 1 << 1, /* bytes have arrived that are yet to be received */
    VGPU_PROGRESS_UNSENT = 1 << 2, /* bytes wait for the socket */
};

/* One stream's part of a heartbeat, as it is on the wire. */
struct vgpu_progress {
    uint64_t received, sent, flags;
};

enum {
    VGPU_RESUMABLE_POLL_COUNT = 2
};

struct vgpu_resumable;

/* Takes over `socket`, on failure too. Until `enable`, the stream ends with that socket. */
VGPU_MUST_CHECK vgpu_status vgpu_resumable_create(int socket, struct vgpu_resumable **out);
void vgpu_resumable_destroy(struct vgpu_resumable *stream);

/* The sender's. `reserve` waits for room to append `size` bytes, up to VGPU_REPLAY_BLOCK_BYTES, and
 * `append` is false past that room. While the stream has no socket, flushed bytes wait for one. */
VGPU_MUST_CHECK vgpu_status vgpu_resumable_reserve(struct vgpu_resumable *stream, size_t size);
bool vgpu_resumable_append(struct vgpu_resumable *stream, const void *bytes, size_t size);
VGPU_MUST_CHECK vgpu_status vgpu_resumable_flush(struct vgpu_resumable *stream);

/* These are as the transport's operations of the same names. */
VGPU_MUST_CHECK vgpu_status vgpu_resumable_receive(struct vgpu_resumable *stream, void *bytes,
                                                   size_t capacity, size_t *size);
void vgpu_resumable_watch(struct vgpu_resumable *stream, bool is_on);
void vgpu_resumable_await_watch(struct vgpu_resumable *stream);
void vgpu_resumable_nudge(struct vgpu_resumable *stream);
void vgpu_resumable_shutdown(struct vgpu_resumable *stream);
void vgpu_resumable_abandon(struct vgpu_resumable *stream);

/* The rest is for the heartbeat's thread. `enable` turns on replay, and must precede any other use.
 */
VGPU_MUST_CHECK vgpu_status vgpu_resumable_enable(struct vgpu_resumable *stream);

/* Its receiver sleeps at once when no byte is there. This too must precede any other use. */
void vgpu_resumable_never_poll(struct vgpu_resumable *stream);

bool vgpu_resumable_is_up(const struct vgpu_resumable *stream);
bool vgpu_resumable_is_shut(const struct vgpu_resumable *stream);

/* Lets the peer leave its present socket unread for any time: see vgpu_tcp_limit. */
void vgpu_resumable_lift_limit(const struct vgpu_resumable *stream);

/* `poll` fills in what to poll for, and `handle` takes the result. True if a heartbeat is due. */
void vgpu_resumable_poll(const struct vgpu_resumable *stream,
                         struct pollfd fds[VGPU_RESUMABLE_POLL_COUNT]);
bool vgpu_resumable_handle(struct vgpu_resumable *stream,
                           const struct pollfd fds[VGPU_RESUMABLE_POLL_COUNT]);

struct vgpu_progress vgpu_resumable_progress(const struct vgpu_resumable *stream);

/* VGPU_PROTOCOL if the peer claims more than was ever sent. */
VGPU_MUST_CHECK vgpu_status vgpu_resumable_acknowledge(struct vgpu_resumable *stream,
                                                       uint64_t received);

/* After a heartbeat: measures the rates, and fits the window and the socket's buffers to them and
 * to the round trip's delay. A stream that has gone quiet frees what it kept for replay. */
void vgpu_resumable_tune(struct vgpu_resumable *stream, int64_t delay, int64_t now);

/* How many bytes may be unacknowledged. Any thread may ask. */
size_t vgpu_resumable_window(const struct vgpu_resumable *stream);

/* Closes the socket, if there is one. The count of bytes received is then fixed until `resume`. */
void vgpu_resumable_suspend(struct vgpu_resumable *stream);

/* Takes over `socket`, on failure too. VGPU_PROTOCOL if the peer, which has `received` bytes, wants
 * some that it had acknowledged, or claims more than was ever sent. */
VGPU_MUST_CHECK vgpu_status vgpu_resumable_resume(struct vgpu_resumable *stream, int socket,
                                                  uint64_t received);

#endif
