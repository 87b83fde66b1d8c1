/* One connection from a client. Until it has a session it is a stranger: the daemon owns it, and
 * drops it when its time is up or newer strangers need its place. */
#ifndef VGPU_DAEMON_NET_PEER_H
#define VGPU_DAEMON_NET_PEER_H

#include "host/daemon/daemon.h"

struct vgpu_peer;

/* Takes over `fd`. */
void vgpu_peer_accept(struct vgpu_daemon *daemon, int fd, const struct sockaddr *address,
                      socklen_t size);

/* Drops the strangers whose deadlines are not after `now`. */
void vgpu_peers_expire(struct vgpu_daemon *daemon, int64_t now);

const char *vgpu_peer_address(const struct vgpu_peer *peer);

/* Gives the peer to `session`, which hears when the peer hangs up, and ends if it speaks. */
void vgpu_peer_adopt(struct vgpu_peer *peer, struct vgpu_host_session *session);

/* Fails rather than wait: a peer gets three frames at most, which a socket has room for. */
VGPU_MUST_CHECK vgpu_status vgpu_peer_send(struct vgpu_peer *peer, uint16_t method,
                                           const ProtobufCMessage *message);

/* Each ends its caller's use of the peer. All but the last tell it something first, and `refuse`
 * the log too. */
void vgpu_peer_part_with(struct vgpu_peer *peer, uint16_t method, const ProtobufCMessage *message);
void vgpu_peer_dismiss(struct vgpu_peer *peer, Vgpu__Refusal__Reason reason, const char *text);
void vgpu_peer_refuse(struct vgpu_peer *peer, Vgpu__Refusal__Reason reason, const char *text);
void vgpu_peer_destroy(struct vgpu_peer *peer);

#endif
