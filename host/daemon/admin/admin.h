/* The operator's socket. A call is one line of JSON, such as {"command": "status"}. The answer is
 * one object, {"result": ...} or {"error": "..."}, after which the daemon hangs up. */
#ifndef VGPU_DAEMON_ADMIN_ADMIN_H
#define VGPU_DAEMON_ADMIN_ADMIN_H

#include "host/daemon/daemon.h"

/* Takes over `fd`. Only the daemon's own user and root are answered. */
void vgpu_admin_accept(struct vgpu_daemon *daemon, int fd);

/* Drops the calls whose deadlines are not after `now`. */
void vgpu_admin_expire(struct vgpu_daemon *daemon, int64_t now);

#endif
