/* A drain: what the operator said of it, the file by which it outlasts a restart, and the notices
 * that tell programs. The deadline is only told, and ends nothing. */
#ifndef VGPU_DAEMON_SESSION_DRAIN_H
#define VGPU_DAEMON_SESSION_DRAIN_H

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "codec/base/status.h"

enum {
    VGPU_DRAIN_MESSAGE_MAX = 300 /* bytes, once it is cleaned */
};

/* All zeros if the host is not draining. */
struct vgpu_drain {
    uint64_t id;     /* changes with the next two, and is zero if there is neither */
    time_t deadline; /* or zero */
    char message[VGPU_DRAIN_MESSAGE_MAX + 1];
    bool lasts; /* it is in the folder */
};

struct vgpu_drain_order {
    const char *message; /* null keeps the one there is */
    time_t deadline;     /* zero keeps the one there is */
    bool lasts;
};

struct vgpu_sessions;
struct vgpu_host_session;

/* Takes up the drain that the folder records, if any. It tells no program. */
void vgpu_drain_load(struct vgpu_sessions *sessions);

/* Each takes effect even if it fails, which means only that the folder does not record it. */
VGPU_MUST_CHECK vgpu_status vgpu_drain_begin(struct vgpu_sessions *sessions,
                                             const struct vgpu_drain_order *order,
                                             struct vgpu_error *error);
VGPU_MUST_CHECK vgpu_status vgpu_drain_end(struct vgpu_sessions *sessions,
                                           struct vgpu_error *error);

/* VGPU_NOT_FOUND if the folder records no drain. */
VGPU_MUST_CHECK vgpu_status vgpu_drain_remove_file(const char *folder, struct vgpu_error *error);

/* For a session whose channel has just opened. */
void vgpu_drain_tell_newcomer(const struct vgpu_host_session *session);

/* "is draining", and then the deadline and the message. */
struct vgpu_error vgpu_drain_describe(const struct vgpu_drain *drain);

#endif
