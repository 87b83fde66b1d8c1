/* One connection from a client. Until it has a session it is a pending connection: the daemon owns
 * it, and drops it when its time is up or newer pending connections need its place. */
#ifndef VGPU_DAEMON_NET_CONNECTION_H
#define VGPU_DAEMON_NET_CONNECTION_H

#include "host/daemon/daemon.h"

struct vgpu_client_connection;

/* Takes over `fd`. */
void vgpu_client_connection_accept(struct vgpu_daemon *daemon, int fd,
                                   const struct sockaddr *address, socklen_t size);

/* Drops the pending connections whose deadlines are not after `now`. */
void vgpu_client_connections_expire(struct vgpu_daemon *daemon, int64_t now);

const char *vgpu_client_connection_address(const struct vgpu_client_connection *connection);

/* Gives the connection to `session`, which hears when the connection hangs up, and ends if it
 * speaks. */
void vgpu_client_connection_adopt(struct vgpu_client_connection *connection,
                                  struct vgpu_host_session *session);

/* Fails rather than wait: a connection gets three frames at most, which a socket has room for. */
VGPU_MUST_CHECK vgpu_status vgpu_client_connection_send(struct vgpu_client_connection *connection,
                                                        uint16_t method,
                                                        const ProtobufCMessage *message);

/* Each ends its caller's use of the connection. All but the last tell it something first, and
 * `refuse` the log too. */
void vgpu_client_connection_part_with(struct vgpu_client_connection *connection, uint16_t method,
                                      const ProtobufCMessage *message);
void vgpu_client_connection_dismiss(struct vgpu_client_connection *connection,
                                    Vgpu__Refusal__Reason reason, const char *text);
void vgpu_client_connection_refuse(struct vgpu_client_connection *connection,
                                   Vgpu__Refusal__Reason reason, const char *text);
void vgpu_client_connection_destroy(struct vgpu_client_connection *connection);

#endif
