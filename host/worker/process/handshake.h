/* Connections that have named this session, while they prove its key. Nothing here waits, so one
 * that stalls holds up no other. For the main thread. */
#ifndef VGPU_WORKER_PROCESS_HANDSHAKE_H
#define VGPU_WORKER_PROCESS_HANDSHAKE_H

#include "auth/session_key.h"
#include "codec/transport/resumable.h"
#include "host/common/worker_ipc.h"
#include "proto/control.pb-c.h"

enum {
    VGPU_HANDSHAKE_MAX = 8
};

struct vgpu_caller {
    SSL *tls; /* null for a free place */
    int fd;
    int64_t deadline;
    Vgpu__Transport transport;
    Vgpu__Purpose purpose;
    bool is_proven;
    struct vgpu_heartbeat beat; /* what one for the heartbeat connection or to resume opens with */
    size_t beat_size;
};

/* All zero is an empty one. */
struct vgpu_handshakes {
    struct vgpu_caller callers[VGPU_HANDSHAKE_MAX];
};

/* Takes the descriptor from a WorkerChannel. If there is no place, the oldest caller loses its. */
VGPU_MUST_CHECK vgpu_status vgpu_handshakes_begin(struct vgpu_handshakes *handshakes,
                                                  const struct vgpu_session_key *key,
                                                  struct vgpu_worker_ipc_message *message);

/* Returns the first of their deadlines. */
int64_t vgpu_handshakes_poll(const struct vgpu_handshakes *handshakes,
                             struct pollfd fds[VGPU_HANDSHAKE_MAX]);

/* After the poll. True once the caller in that place is through, and `*out` then owns it. */
bool vgpu_handshakes_step(struct vgpu_handshakes *handshakes, size_t place, bool has_input,
                          struct vgpu_caller *out);

void vgpu_caller_dismiss(struct vgpu_caller *caller);

#endif
