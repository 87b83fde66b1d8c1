/* Gets a session from `vgpu sidecar`, which holds the credentials. Private to this folder. */
#ifndef VGPU_CLIENT_SIDECAR_H
#define VGPU_CLIENT_SIDECAR_H

#include "stub/client/control_setup.h"

/* Whether that is what answers on the socket now. */
bool vgpu_sidecar_is_at(const char *path, int64_t deadline);

/* Waits for a sidecar that has yet to start, or is starting again. It turns `dialer` from the
 * sidecar's socket to the host that has the session. */
VGPU_MUST_CHECK vgpu_status vgpu_sidecar_ask(struct vgpu_control *control,
                                             const struct vgpu_connect_request *request,
                                             struct vgpu_dialer *dialer, int64_t deadline,
                                             struct vgpu_error *error);

#endif
