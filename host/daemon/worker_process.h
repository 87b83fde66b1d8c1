/* Starts worker processes, and tries a driver in one, since the daemon never loads it. */
#ifndef VGPU_DAEMON_WORKER_PROCESS_H
#define VGPU_DAEMON_WORKER_PROCESS_H

#include <sys/types.h>

#include "host/daemon/config.h"
#include "proto/control.pb-c.h"

struct vgpu_worker_recipe {
    char program[PATH_MAX];
    char driver[PATH_MAX]; /* what the worker gives to dlopen */
};

VGPU_MUST_CHECK vgpu_status vgpu_worker_recipe_init(struct vgpu_worker_recipe *recipe,
                                                    const char *driver, struct vgpu_error *error);

/* A worker's first message. */
struct vgpu_worker_order {
    uint16_t method;
    Vgpu__WorkerStart *start;
    int fd; /* or -1 */
};

/* Starts a worker and sends it the order, with the driver filled in. The caller closes `*link`,
 * which tells the worker to exit, and reaps `*pid`. */
VGPU_MUST_CHECK vgpu_status vgpu_worker_spawn(const struct vgpu_worker_recipe *recipe,
                                              struct vgpu_worker_order order, pid_t *pid, int *link,
                                              struct vgpu_error *error);

/* Such as "exited with status 1", from a status that waitpid gave. */
void vgpu_worker_describe_exit(int wait_status, char *text, size_t capacity);

/* Waits while a throw-away worker starts the driver, and reaps it. The caller frees `*found`. */
VGPU_MUST_CHECK vgpu_status vgpu_worker_probe(const struct vgpu_worker_recipe *recipe,
                                              const struct vgpu_host_config *config,
                                              Vgpu__WorkerReady **found, struct vgpu_error *error);

#endif
