/* The operator's socket. A call is one line of JSON, such as {"command": "status"}. The answer is
 * one object, {"result": ...} or {"error": "..."}, after which the daemon hangs up. */
#ifndef VGPU_DAEMON_ADMIN_ADMIN_H
#define VGPU_DAEMON_ADMIN_ADMIN_H

#include "host/daemon/admin/subsystems.h"

struct vgpu_admin_ops {
    void (*reload)(void *argument); /* reads the files that have changed */
    /* Begins one. `program` is null for the installed one. */
    vgpu_status (*upgrade)(void *argument, const char *program, struct vgpu_error *error);
};

struct vgpu_admin {
    const struct vgpu_subsystems *host;
    const struct vgpu_admin_ops *ops;
    void *argument;
    TAILQ_HEAD(, vgpu_admin_call) calls; /* oldest first */
};

void vgpu_admin_init(struct vgpu_admin *admin, const struct vgpu_subsystems *host,
                     const struct vgpu_admin_ops *ops, void *argument);

/* Takes over `fd`. Only the daemon's own user and root are answered. */
void vgpu_admin_accept(struct vgpu_admin *admin, int fd);

/* Drops the calls whose deadlines are not after `now`. */
void vgpu_admin_expire(struct vgpu_admin *admin, int64_t now);

#endif
