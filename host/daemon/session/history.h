/* How the latest sessions ended, for clients that come back too late and for `vgpu info`. */
#ifndef VGPU_DAEMON_SESSION_HISTORY_H
#define VGPU_DAEMON_SESSION_HISTORY_H

#include "auth/certificate.h"
#include "codec/wire/greeting.h"
#include "host/daemon/session/client.h"
#include "proto/control.pb-c.h"

enum {
    VGPU_HISTORY_MAX = 256
};

struct vgpu_history_entry {
    uint8_t id[VGPU_SESSION_ID_BYTES];
    int64_t when;
    Vgpu__Refusal__Reason reason;
    char why[320];
    char tenant[VGPU_SUBJECT_BYTES], serial[VGPU_SERIAL_BYTES];
    struct vgpu_client client;
};

/* All zero is an empty one. */
struct vgpu_history {
    struct vgpu_history_entry *entries; /* a ring */
    uint64_t count;                     /* ever recorded */
};

void vgpu_history_fini(struct vgpu_history *history);

/* Replaces an earlier entry for the same session. Without memory it records nothing. */
void vgpu_history_record(struct vgpu_history *history, const struct vgpu_history_entry *entry);

/* Both give null if there is none. `previous` finds the latest session of another program with that
 * certificate, and prefers one from the client's machine. */
const struct vgpu_history_entry *vgpu_history_find(const struct vgpu_history *history,
                                                   const uint8_t *id);
const struct vgpu_history_entry *vgpu_history_previous(const struct vgpu_history *history,
                                                       const char *tenant, const char *serial,
                                                       const struct vgpu_client *client);

#endif
