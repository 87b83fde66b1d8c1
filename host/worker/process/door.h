/* Connections that have named this session, while they prove its key. Nothing here waits, so one
 * that stalls holds up no other. For the main thread. */
#ifndef VGPU_WORKER_PROCESS_DOOR_H
#define VGPU_WORKER_PROCESS_DOOR_H

#include "auth/session_key.h"
#include "codec/transport/line.h"
#include "host/common/link.h"
#include "proto/control.pb-c.h"

enum {
    VGPU_DOOR_CALLER_MAX = 8
};

struct vgpu_caller {
    SSL *tls; /* null for a free place */
    int fd;
    int64_t deadline;
    Vgpu__Transport transport;
    Vgpu__Purpose purpose;
    bool is_proven;
    struct vgpu_beat beat; /* what one for the pulse or to resume opens with */
    size_t beat_size;
};

/* All zero is an empty one. */
struct vgpu_door {
    struct vgpu_caller callers[VGPU_DOOR_CALLER_MAX];
};

/* Takes the descriptor from a WorkerChannel. If there is no place, the oldest caller loses its. */
VGPU_MUST_CHECK vgpu_status vgpu_door_knock(struct vgpu_door *door,
                                            const struct vgpu_session_key *key,
                                            struct vgpu_link_message *message);

/* Returns the first of their deadlines. */
int64_t vgpu_door_poll(const struct vgpu_door *door, struct pollfd fds[VGPU_DOOR_CALLER_MAX]);

/* After the poll. True once the caller in that place is through, and `*out` then owns it. */
bool vgpu_door_step(struct vgpu_door *door, size_t place, bool has_input, struct vgpu_caller *out);

void vgpu_caller_dismiss(struct vgpu_caller *caller);

#endif
