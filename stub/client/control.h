/* A session's control connection, and what the host's Welcome said. Private to this folder. */
#ifndef VGPU_STUB_CLIENT_CONTROL_H
#define VGPU_STUB_CLIENT_CONTROL_H

#include "auth/certificate.h"
#include "auth/session_key.h"
#include "codec/wire/frame.h"
#include "codec/wire/greeting.h"
#include "stub/client/control_connection.h"
#include "stub/client/request.h"

#define VGPU_NO_CREDENTIALS                                                                        \
    "no credentials are set; set VGPU_CREDENTIALS to the file that `vgpu-host tenant add` wrote, " \
    "or save it with `vgpu login FILE HOST`"

struct vgpu_control {
    struct vgpu_control_connection connection;
    /* From the host's Welcome. */
    uint32_t version;
    uint32_t driver_version;  /* all that a query gets */
    Vgpu__Capacity *capacity; /* all that a query of sessions gets; or null */
    struct vgpu_window window;
    uint8_t session_id[VGPU_SESSION_ID_BYTES];
    struct vgpu_session_key key;
    char socket_path[PATH_MAX];
    char address[PATH_MAX]; /* the host's, if a sidecar gave the session */
    char tenant[VGPU_SUBJECT_BYTES];
    char release[32];
    unsigned transports;     /* bit N is set if Transport N may be used */
    unsigned grace, silence; /* in seconds */
    uint8_t liveness_socket_secret[VGPU_SESSION_ID_BYTES];
    struct vgpu_error last_end;
};

/* Sends the greeting on a further connection of the session. `purpose` is a Vgpu__Purpose. */
VGPU_MUST_CHECK vgpu_status vgpu_control_greet(const struct vgpu_control *control, int fd,
                                               uint32_t transport, uint32_t purpose,
                                               int64_t deadline);

/* Tells the host to end the session, if the connection is still there. It never waits. */
void vgpu_control_say_farewell(struct vgpu_control *control);

/* False unless the host has said why it ended the session. It does not wait long. */
bool vgpu_control_receive_reason(struct vgpu_control *control, struct vgpu_error *why);

/* Takes null too. */
void vgpu_control_destroy(struct vgpu_control *control);

#endif
