/* Network addresses as users write them, and sockets on them. Any thread may call these. Sockets
 * made here are non-blocking and close-on-exec. */
#ifndef VGPU_BASE_ADDRESS_H
#define VGPU_BASE_ADDRESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "codec/base/status.h"

enum {
    VGPU_DEFAULT_PORT = 7447,
    VGPU_HOST_NAME_BYTES = 256,
    VGPU_ADDRESS_TEXT_BYTES = 80,
};

struct vgpu_endpoint {
    char name[VGPU_HOST_NAME_BYTES]; /* a DNS name, or an IP address without brackets */
    char port[sizeof "65535"];
};

/* Takes `name`, `name:port`, `[v6]`, `[v6]:port` or a bare IPv6 address. Port 0 passes. */
bool vgpu_endpoint_parse(const char *text, struct vgpu_endpoint *endpoint);

/* As `1.2.3.4:5` or `[::1]:5`; any Unix socket is `local`. */
void vgpu_address_format(const struct sockaddr *address, socklen_t size,
                         char text[VGPU_ADDRESS_TEXT_BYTES]);

/* The reverse, for an IP address. */
bool vgpu_address_parse(const char *text, struct sockaddr_storage *address, socklen_t *size);

enum vgpu_address_scope {
    VGPU_SCOPE_SPECIAL, /* unspecified, link-local, multicast or reserved */
    VGPU_SCOPE_LOOPBACK,
    VGPU_SCOPE_ROUTED,
};

enum vgpu_address_scope vgpu_address_scope(const struct sockaddr_storage *address);

/* These return a socket, or -1 with errno set: ETIMEDOUT at the deadline. */
int vgpu_connect(const struct sockaddr *address, socklen_t size, int64_t deadline);
/* This one does not wait. Once the socket is writable, SO_ERROR says how it went. */
int vgpu_connect_begin(const struct sockaddr *address, socklen_t size);

/* The folder part of these paths may be longer than a sockaddr_un holds. */
int vgpu_unix_connect(const char *path, int64_t deadline);

/* Binds a server's socket, in place of one that a dead server left behind. It sets the umask for a
 * moment, so no other thread may be making files. */
VGPU_MUST_CHECK vgpu_status vgpu_unix_claim(const char *path, mode_t permissions, int *fd,
                                            struct vgpu_error *error);

/* Binds a server's socket, and says where. `flag` is how its user chose the address. */
VGPU_MUST_CHECK vgpu_status vgpu_tcp_claim(const struct vgpu_endpoint *wanted, const char *flag,
                                           int *out, char address[VGPU_ADDRESS_TEXT_BYTES],
                                           struct vgpu_error *error);

/* Sends small writes at once, and breaks the connection about `silence` seconds after the peer's
 * machine last answered. Does nothing to a Unix socket. */
void vgpu_tcp_tune(int fd, unsigned silence);

/* Sets the same limit while sent data is unacknowledged, when keepalive does not apply. It also
 * disconnects a peer that is alive but reads nothing. 0 lifts it. */
void vgpu_tcp_limit(int fd, unsigned silence);

#endif
