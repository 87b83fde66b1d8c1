/* Opens the control connection, to a host in mutual TLS or to a sidecar, and asks for a session.
 * Private to this folder. */
#ifndef VGPU_STUB_CLIENT_CONTROL_SETUP_H
#define VGPU_STUB_CLIENT_CONTROL_SETUP_H

#include "stub/client/control.h"
#include "stub/client/dial.h"

/* Afterwards `dialer` leads to the session's host, and may borrow from the control. */
VGPU_MUST_CHECK vgpu_status vgpu_control_create(const struct vgpu_connect_request *request,
                                                struct vgpu_dialer *dialer, int64_t deadline,
                                                struct vgpu_control **out,
                                                struct vgpu_error *error);

#endif
