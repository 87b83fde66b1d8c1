/* Whether the client is still there. Over tls this keeps the channel's line: it answers the
 * client's beats, takes its new connections, and tells the daemon, which times the grace period,
 * when the line breaks and mends. It ends the session by failing. For the main thread. */
#ifndef VGPU_WORKER_PROCESS_PULSE_H
#define VGPU_WORKER_PROCESS_PULSE_H

#include "codec/transport/transport.h"
#include "host/worker/process/door.h"

enum {
    VGPU_PULSE_POLL_COUNT = 1 + VGPU_LINE_POLL_COUNT
};

struct vgpu_pulse {
    int lifeline;           /* a socket whose hang-up is the client's end, or -1 */
    struct vgpu_line *line; /* null unless the session can resume */
    struct vgpu_caller caller;
    uint32_t attempt;
    bool has_lost_caller, is_suspended, is_leaving;
};

#define VGPU_PULSE_INIT                                                                            \
    {                                                                                              \
        .lifeline = -1                                                                             \
    }

/* Before any other thread uses the transport. */
VGPU_MUST_CHECK vgpu_status vgpu_pulse_follow(struct vgpu_pulse *pulse,
                                              struct vgpu_transport *transport, bool resumes);

void vgpu_pulse_poll(const struct vgpu_pulse *pulse, struct pollfd fds[VGPU_PULSE_POLL_COUNT]);
VGPU_MUST_CHECK vgpu_status vgpu_pulse_tend(struct vgpu_pulse *pulse,
                                            const struct pollfd fds[VGPU_PULSE_POLL_COUNT]);

/* Takes over one who came through the door for beats, or to resume. */
VGPU_MUST_CHECK vgpu_status vgpu_pulse_take(struct vgpu_pulse *pulse, struct vgpu_caller *caller);

#endif
