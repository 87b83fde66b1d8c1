/* The daemon's listening sockets: TCP and Unix for clients, Unix for the operator, and HTTP for
 * metrics. */
#ifndef VGPU_DAEMON_NET_LISTENER_H
#define VGPU_DAEMON_NET_LISTENER_H

#include "host/daemon/daemon.h"

/* Also fills in the daemon's address. Needs `close` after a failure too. */
VGPU_MUST_CHECK vgpu_status vgpu_listeners_open(struct vgpu_daemon *daemon,
                                                struct vgpu_error *error);

/* Removes their socket files as well. */
void vgpu_listeners_close(struct vgpu_daemon *daemon);

/* Restarts those that paused for want of descriptors. */
void vgpu_listeners_resume(struct vgpu_daemon *daemon);

#endif
