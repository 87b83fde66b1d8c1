/* Opens a session on a host: the control connection, then the channel's transport. It logs no
 * failure itself, so that its caller can give the user exactly one line. */
#ifndef VGPU_CLIENT_CONNECT_H
#define VGPU_CLIENT_CONNECT_H

#include "codec/base/address.h"
#include "codec/transport/transport.h"
#include "codec/wire/greeting.h"
#include "stub/client/request.h"

struct vgpu_connection {
    struct vgpu_transport *transport;
    struct vgpu_window window; /* one of the request's, or empty */
    uint32_t version;          /* of the protocol */
    /* For the program's other hosts. The address is empty if it was reached by a Unix socket. */
    char address[VGPU_ADDRESS_TEXT_BYTES];
    uint8_t session_id[VGPU_SESSION_ID_BYTES];
    struct vgpu_control *control;
    struct vgpu_reconnector *reconnector;
};

/* The request's settings must outlast the connection. */
VGPU_MUST_CHECK vgpu_status vgpu_connection_init(struct vgpu_connection *connection,
                                                 const struct vgpu_connect_request *request,
                                                 struct vgpu_error *error);
void vgpu_connection_fini(struct vgpu_connection *connection);

/* What the host said of the session, safe to print. Both last as long as the connection. */
const char *vgpu_connection_tenant(const struct vgpu_connection *connection);
const char *vgpu_connection_release(const struct vgpu_connection *connection);

/* The address that a sidecar gave, or null if there is no sidecar. */
const char *vgpu_connection_chosen_host(const struct vgpu_connection *connection);

/* In a forked child: closes its copies of the descriptors, sends nothing and frees nothing. */
void vgpu_connection_abandon(struct vgpu_connection *connection);

/* How an earlier session ended, if that was asked; or empty. */
const char *vgpu_connection_last_end(const struct vgpu_connection *connection);

/* For a process that is exiting: the session goes on, but the host won't wait for it to resume. */
void vgpu_connection_leave(struct vgpu_connection *connection);

/* True once the session is known to be over, even if nothing has been sent or received since. */
bool vgpu_connection_is_lost(const struct vgpu_connection *connection);

/* Once the channel has failed. Unless unknown, it gives the cause. For one thread only. */
enum vgpu_fate vgpu_connection_fate(struct vgpu_connection *connection, struct vgpu_error *why);

#endif
