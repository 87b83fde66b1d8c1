/* The reconnect thread, one for each session. Over tls it exchanges heartbeats with the worker,
 * opens stripes, and replaces connections that break or fall silent. It prints the operator's
 * notices. When the session is over it
 * shuts the transport, which fails every waiting and later call. No other thread uses the control
 * connection. */
#ifndef VGPU_STUB_CLIENT_RECONNECT_H
#define VGPU_STUB_CLIENT_RECONNECT_H

#include "codec/transport/transport.h"
#include "stub/client/control.h"
#include "stub/client/dial.h"

struct vgpu_reconnector;

/* Call it before any other use of the transport. It borrows that and `control`. `stripes` is
 * the setting. */
VGPU_MUST_CHECK vgpu_status vgpu_reconnector_create(struct vgpu_control *control,
                                                    const struct vgpu_dialer *dialer,
                                                    struct vgpu_transport *transport,
                                                    unsigned stripes,
                                                    struct vgpu_reconnector **out);

/* Ends the session. Takes null too. */
void vgpu_reconnector_destroy(struct vgpu_reconnector *reconnector);

/* These are as the connection's functions of the same names. */
bool vgpu_reconnector_is_lost(const struct vgpu_reconnector *reconnector);
enum vgpu_fate vgpu_reconnector_fate(struct vgpu_reconnector *reconnector, struct vgpu_error *why);
void vgpu_reconnector_leave(struct vgpu_reconnector *reconnector);
void vgpu_reconnector_abandon(struct vgpu_reconnector *reconnector);

#endif
