/* Connections from clients. Each is a control connection, on which this runs TLS, or starts with a
 * greeting and is handed to a worker. Until it has a session or is queued it is pending, and is
 * dropped when its time is up or newer connections need its place. */
#ifndef VGPU_DAEMON_NET_CONNECTION_H
#define VGPU_DAEMON_NET_CONNECTION_H

#include "host/daemon/config/trust.h"
#include "host/daemon/net/queue.h"
#include "host/daemon/net/refusal.h"
#include "host/daemon/session/session.h"

struct vgpu_client_connections {
    const struct vgpu_machine *machine;
    const struct vgpu_trust *trust;
    struct vgpu_sessions *sessions;
    TAILQ_HEAD(, vgpu_client_connection) pending; /* oldest first */
    unsigned pending_count, pending_limit;
    struct vgpu_queue queue;
    struct vgpu_refusals refusals;
};

/* For vgpu_sessions_init. After `adopt`, the session is told when the connection hangs up, and ends
 * if the client sends anything more. The others are the functions below. */
extern const struct vgpu_client_connection_ops vgpu_client_connection_ops;

void vgpu_client_connections_init(struct vgpu_client_connections *connections,
                                  struct vgpu_sessions *sessions, const struct vgpu_trust *trust,
                                  unsigned pending_limit, unsigned queue_limit);

/* Takes over `fd`. */
void vgpu_client_connection_accept(struct vgpu_client_connections *connections, int fd,
                                   const struct sockaddr *address, socklen_t size);

/* Drops the pending connections whose deadlines are not after `now`. VGPU_NEVER drops the queued
 * ones too. */
void vgpu_client_connections_expire(struct vgpu_client_connections *connections, int64_t now);

const char *vgpu_client_connection_address(const struct vgpu_client_connection *connection);
const X509 *vgpu_client_connection_certificate(const struct vgpu_client_connection *connection);

/* Since the handshake, its certificate may have expired, or lost its CA. */
VGPU_MUST_CHECK vgpu_status vgpu_client_connection_check_trust(
    const struct vgpu_client_connection *connection, struct vgpu_error *error);

/* While it is queued it owns the waiter, with its Hello. Any input, or a hang-up, destroys all
 * three. */
void vgpu_client_connection_enqueue(struct vgpu_client_connection *connection,
                                    struct vgpu_waiter *waiter);
void vgpu_client_connection_dequeue(struct vgpu_client_connection *connection, bool was_served);

/* Fails rather than wait: a connection gets few frames, and small ones, which a socket has room
 * for. */
VGPU_MUST_CHECK vgpu_status vgpu_client_connection_send(struct vgpu_client_connection *connection,
                                                        uint16_t method,
                                                        const ProtobufCMessage *message);

/* The caller gives up the connection with each of these. `close_with` sends a last message,
 * `dismiss` sends a Refusal, and `refuse` also logs and counts that. */
void vgpu_client_connection_close_with(struct vgpu_client_connection *connection, uint16_t method,
                                       const ProtobufCMessage *message);
void vgpu_client_connection_dismiss(struct vgpu_client_connection *connection,
                                    Vgpu__Refusal__Reason reason, const char *text);
void vgpu_client_connection_refuse(struct vgpu_client_connection *connection,
                                   Vgpu__Refusal__Reason reason, const char *text);
void vgpu_client_connection_destroy(struct vgpu_client_connection *connection);

#endif
