/* A listening socket, TCP or Unix, which gives each connection to a callback. */
#ifndef VGPU_DAEMON_NET_LISTENER_H
#define VGPU_DAEMON_NET_LISTENER_H

#include <event2/event.h>
#include <limits.h>

#include "codec/base/address.h"
#include "host/daemon/config/snapshot.h"

/* It takes over `fd`. */
typedef void vgpu_accept_fn(void *argument, int fd, const struct sockaddr *address, socklen_t size);

/* Set the first three members; the rest starts as zeros. */
struct vgpu_listener {
    struct event_base *events;
    vgpu_accept_fn *accept;
    void *argument;
    struct evconnlistener *socket;
    char address[VGPU_ADDRESS_TEXT_BYTES]; /* of a TCP socket, or empty */
    char path[PATH_MAX];                   /* of the socket file that it made, or empty */
    int64_t next_warning;
};

/* Both need `close` after a failure too. `flag` is how the user chose the address. */
VGPU_MUST_CHECK vgpu_status vgpu_listener_open_tcp(struct vgpu_listener *listener,
                                                   const struct vgpu_endpoint *wanted,
                                                   const char *flag, struct vgpu_error *error);
VGPU_MUST_CHECK vgpu_status vgpu_listener_open_unix(struct vgpu_listener *listener,
                                                    const char *path, mode_t permissions,
                                                    struct vgpu_error *error);

/* Removes its socket file as well. It does nothing to one that is not open. */
void vgpu_listener_close(struct vgpu_listener *listener);

/* Connections wait in the backlog while it is paused. It also pauses for want of descriptors. */
void vgpu_listener_pause(struct vgpu_listener *listener);
void vgpu_listener_resume(struct vgpu_listener *listener);

/* `load` stands for `open`. */
json_t *vgpu_listener_save(const struct vgpu_listener *listener);
bool vgpu_listener_load(struct vgpu_listener *listener, const json_t *saved);

#endif
