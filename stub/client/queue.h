/* A program's wait in a host's queue, for VGPU_WAIT. It belongs to the thread that connects. */
#ifndef VGPU_STUB_CLIENT_QUEUE_H
#define VGPU_STUB_CLIENT_QUEUE_H

#include "codec/base/clock.h"
#include "codec/base/socket.h"
#include "stub/client/control_connection.h"
#include "stub/client/settings.h"

struct vgpu_wait {
    int64_t until;
    bool has_begun; /* a host has queued it */
    bool has_lost_host;
    bool is_over; /* a host has answered, or a signal came */
};

/* How often a queued program looks for room on other hosts. */
#define VGPU_LOOK_AROUND_INTERVAL (2 * VGPU_SECOND)

/* Zero once it has passed, and not before. */
uint32_t vgpu_milliseconds_until(int64_t deadline);

/* As vgpu_poll, but it may time out early, and is VGPU_DENIED if a handler for SIGINT or SIGTERM
 * ran. */
vgpu_status vgpu_wait_poll(struct pollfd *fds, size_t count, int64_t deadline);

/* For a `*answer` that is a Place: logs it and each that follows, and puts the host's last word
 * there. VGPU_DENIED, explained, if a handler for SIGINT or SIGTERM ran. */
VGPU_MUST_CHECK vgpu_status vgpu_wait_in_queue(struct vgpu_wait *wait,
                                               const struct vgpu_settings *settings,
                                               struct vgpu_control_connection *control,
                                               ProtobufCMessage **answer, struct vgpu_error *error);

/* Sleeps between two tries. False if a handler for SIGINT or SIGTERM ran. */
bool vgpu_wait_pause(void);

/* After a failure. True, after a pause, if the queue was lost with its host, which may come back.
 */
bool vgpu_wait_goes_on(struct vgpu_wait *wait, vgpu_status failure);

#endif
