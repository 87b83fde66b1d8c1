/* Starts worker processes. */
#ifndef VGPU_DAEMON_TENANT_WORKER_PROCESS_H
#define VGPU_DAEMON_TENANT_WORKER_PROCESS_H

#include <sys/types.h>

#include "host/daemon/config/config.h"
#include "proto/control.pb-c.h"

enum {
    VGPU_WORKER_GROUP_MAX = 64,
    VGPU_SANDBOX_PATH_MAX = 32,
};

/* What all of a host's workers have in common. It points into itself, so it can't be moved. */
struct vgpu_worker_recipe {
    const struct vgpu_host_config *config;
    char program[PATH_MAX];
    /* Kept open, so that a release that is installed over them changes nothing until an upgrade. */
    int program_fd, ucx_plugin_fd;
    char driver[PATH_MAX], nvml[PATH_MAX]; /* what the worker gives to dlopen */
    Vgpu__Sandbox sandbox;
    uint32_t groups[VGPU_WORKER_GROUP_MAX];
    struct vgpu_path_list {
        char text[PATH_MAX];
        char *each[VGPU_SANDBOX_PATH_MAX];
    } readable, writable;
    int board; /* see VGPU_BOARD_FD */
};

/* `fini` may follow a failure, or be given zeros. */
VGPU_MUST_CHECK vgpu_status vgpu_worker_recipe_init(struct vgpu_worker_recipe *recipe,
                                                    const struct vgpu_host_config *config,
                                                    struct vgpu_error *error);
/* The same, but the caller fills in the paths and descriptors. */
VGPU_MUST_CHECK vgpu_status vgpu_worker_recipe_init_sandbox(struct vgpu_worker_recipe *recipe,
                                                            const struct vgpu_host_config *config,
                                                            struct vgpu_error *error);
void vgpu_worker_recipe_fini(struct vgpu_worker_recipe *recipe);

/* A worker's first message, and its descriptors, each of which may be -1. */
struct vgpu_spawn_arguments {
    uint16_t method;
    Vgpu__WorkerStart start;
    int account, cache;
};

/* Fills in what comes from the recipe. */
void vgpu_spawn_arguments_init(struct vgpu_spawn_arguments *arguments,
                               struct vgpu_worker_recipe *recipe);

/* Starts a worker and sends it its first message. The caller closes `*ipc`, which tells the worker
 * to exit, and reaps `*pid`. */
VGPU_MUST_CHECK vgpu_status vgpu_worker_spawn(const struct vgpu_worker_recipe *recipe,
                                              const struct vgpu_spawn_arguments *arguments,
                                              pid_t *pid, int *ipc, struct vgpu_error *error);

/* Such as "exited with status 1", from a status that waitpid gave. */
void vgpu_worker_describe_exit(int wait_status, char *text, size_t capacity);

#endif
