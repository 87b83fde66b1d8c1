/* Gets a session from `vgpu sidecar`, which holds the credentials. Private to this folder. */
#ifndef VGPU_CLIENT_SIDECAR_H
#define VGPU_CLIENT_SIDECAR_H

#include "stub/client/control.h"
#include "stub/client/dial.h"

/* Whether a sidecar answers on the socket now. */
bool vgpu_sidecar_is_at(const char *path, int64_t deadline);

/* Waits for a sidecar that is starting or restarting. On success `dialer` leads to the session's
 * host instead of the sidecar's socket. */
VGPU_MUST_CHECK vgpu_status vgpu_sidecar_ask(struct vgpu_control *control,
                                             const struct vgpu_connect_request *request,
                                             struct vgpu_dialer *dialer, int64_t deadline,
                                             struct vgpu_error *error);

#endif
