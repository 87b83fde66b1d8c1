/* What a worker gives up before it starts the driver: root, new privileges, the files that the
 * driver does not need (sandbox_files.c, sandbox_shm.c), and the system calls that reach other
 * processes (sandbox_syscalls.c). Landlock binds only the calling thread and those that it starts,
 * so this must come before any other thread. docs/security.md says what it is good for. */
#ifndef VGPU_WORKER_PROCESS_SANDBOX_H
#define VGPU_WORKER_PROCESS_SANDBOX_H

#include <stdbool.h>

#include "codec/base/status.h"
#include "proto/control.pb-c.h"

/* What could not be done on this machine, for the operator. The texts are constants. */
struct vgpu_sandbox_gaps {
    const char *each[8];
    size_t count;
    bool has_own_shm;
};

/* `library` is the driver's path, whose folder stays readable. */
VGPU_MUST_CHECK vgpu_status vgpu_sandbox_enter(const Vgpu__Sandbox *sandbox, const char *library,
                                               struct vgpu_sandbox_gaps *gaps,
                                               struct vgpu_error *error);

/* The steps of that. Each returns VGPU_NOT_FOUND if the kernel lacks the feature, and leaves the
 * cause in errno. The rules for files are made while the worker can still open them all, and
 * applied later. */
VGPU_MUST_CHECK vgpu_status vgpu_sandbox_list_files(const Vgpu__Sandbox *sandbox,
                                                    const char *library, int *ruleset);
VGPU_MUST_CHECK vgpu_status vgpu_sandbox_limit_files(int ruleset);
VGPU_MUST_CHECK vgpu_status vgpu_sandbox_limit_syscalls(const Vgpu__Sandbox *sandbox);

/* Without a user namespace it takes CAP_SYS_ADMIN. */
bool vgpu_sandbox_mount_shm(const char *folder, bool in_user_namespace);

#endif
