/* How the latest sessions ended, for clients that come back too late and for `vgpu info`. */
#ifndef VGPU_DAEMON_SESSION_HISTORY_H
#define VGPU_DAEMON_SESSION_HISTORY_H

#include "host/daemon/session/session.h"

enum {
    VGPU_HISTORY_MAX = 256
};

struct vgpu_ending {
    uint8_t id[VGPU_SESSION_ID_BYTES];
    int64_t when;
    Vgpu__Refusal__Reason reason;
    char why[128];
    char tenant[VGPU_SUBJECT_BYTES], serial[VGPU_SERIAL_BYTES];
    struct vgpu_client client;
};

/* A second one for a session rewrites the first. */
void vgpu_history_record(const struct vgpu_host_session *session, Vgpu__Refusal__Reason reason,
                         const char *why);

/* Both give null if none is remembered. The second is as Welcome.last_end. */
const struct vgpu_ending *vgpu_history_find(const struct vgpu_daemon *daemon, const uint8_t *id);
const struct vgpu_ending *vgpu_history_before(const struct vgpu_host_session *session);

#endif
