/* Asks a host or a sidecar for a session, over an open connection. Private to this folder. */
#ifndef VGPU_CLIENT_HELLO_H
#define VGPU_CLIENT_HELLO_H

#include "stub/client/control.h"

/* Fills in `control` from the Welcome. `error` is set only if `*was_refused`. */
VGPU_MUST_CHECK vgpu_status vgpu_say_hello(struct vgpu_control *control,
                                           const struct vgpu_connect_request *request,
                                           int64_t deadline, bool *was_refused,
                                           struct vgpu_error *error);

#endif
