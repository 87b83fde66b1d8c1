/* Incoming connections that have named this session and have yet to prove its key. Nothing here
 * waits, so one that stalls holds up no other. For the main thread. */
#ifndef VGPU_WORKER_PROCESS_HANDSHAKE_H
#define VGPU_WORKER_PROCESS_HANDSHAKE_H

#include "auth/session_key.h"
#include "codec/transport/streams.h"
#include "host/common/worker_ipc.h"
#include "proto/control.pb-c.h"

enum {
    /* All of a session's connections may break at once. */
    VGPU_HANDSHAKE_MAX = 8 + VGPU_STRIPE_MAX
};

struct vgpu_incoming {
    SSL *tls; /* null for a free slot */
    int fd;
    int64_t deadline;
    Vgpu__Transport transport;
    Vgpu__Purpose purpose;
    bool is_proven;
    struct vgpu_heartbeat heartbeat; /* the client's later connections send this first */
    size_t heartbeat_size;
};

/* All zero is an empty one. */
struct vgpu_handshakes {
    struct vgpu_incoming pending[VGPU_HANDSHAKE_MAX];
    bool has_channel; /* the session; its owner sets this */
};

/* Takes the descriptor from a WorkerChannel. If no slot is free, closes the oldest connection. */
VGPU_MUST_CHECK vgpu_status vgpu_handshakes_begin(struct vgpu_handshakes *handshakes,
                                                  const struct vgpu_session_key *key,
                                                  struct vgpu_worker_ipc_message *message);

/* Returns the first of their deadlines. */
int64_t vgpu_handshakes_poll(const struct vgpu_handshakes *handshakes,
                             struct pollfd fds[VGPU_HANDSHAKE_MAX]);

/* After the poll. True once the connection in that slot has finished its handshake, and `*out` then
 * owns it. */
bool vgpu_handshakes_step(struct vgpu_handshakes *handshakes, size_t slot, bool has_input,
                          struct vgpu_incoming *out);

void vgpu_incoming_close(struct vgpu_incoming *connection);

#endif
