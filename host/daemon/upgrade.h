/* `vgpu-host upgrade`: the daemon execs the new program, so its pid, its children and its sockets
 * stay. Workers go on with the program that they have, and notice nothing.
 *
 * First a child tries the new program on a snapshot, while the daemon serves. Then the usage file's
 * writer pauses. Then the listeners do, until the few things that no snapshot holds have ended.
 * After a failure at any step, the old program goes on. */
#ifndef VGPU_DAEMON_UPGRADE_H
#define VGPU_DAEMON_UPGRADE_H

#include "host/daemon/admin/subsystems.h"

struct vgpu_daemon;

/* It starts as zeros. */
struct vgpu_upgrade {
    char installed[PATH_MAX]; /* the path by which the daemon was last started */
    struct vgpu_upgrade_record record;

    enum vgpu_upgrade_step {
        VGPU_UPGRADE_NONE,
        VGPU_UPGRADE_TRYING,
        VGPU_UPGRADE_WRITING,
        VGPU_UPGRADE_SETTLING, /* the listeners are paused, and signals blocked */
    } step;
    char path[PATH_MAX];
    int program, trial_output;
    pid_t trial;
    int64_t deadline;
    unsigned looks;
    struct event *timer;
    struct vgpu_stamp stamps[4]; /* of the files that the new program must read to serve */
};

VGPU_MUST_CHECK vgpu_status vgpu_upgrade_begin(struct vgpu_daemon *daemon, const char *program,
                                               struct vgpu_error *error);

/* Call it with every child that has exited. */
void vgpu_upgrade_reaped(struct vgpu_daemon *daemon, pid_t pid, int wait_status);

/* Gives up the one that is under way, if any. */
void vgpu_upgrade_cancel(struct vgpu_daemon *daemon);

/* Logs and counts an attempt. `failure` is null if this is the new program. */
void vgpu_upgrade_conclude(struct vgpu_daemon *daemon, const char *failure);

#endif
