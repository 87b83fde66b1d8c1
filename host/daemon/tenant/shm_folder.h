/* A folder under /dev/shm, which a tenant's workers see as the whole of /dev/shm. It is locked
 * while it is in use, so that those of a daemon that was killed can be told apart and removed. */
#ifndef VGPU_DAEMON_TENANT_SHM_FOLDER_H
#define VGPU_DAEMON_TENANT_SHM_FOLDER_H

#include "codec/base/status.h"
#include "proto/control.pb-c.h"

/* All zero is none. */
struct vgpu_shm_folder {
    char path[32];
    int lock;
};

/* For the user that the sandbox names. It does nothing if there is one already. */
VGPU_MUST_CHECK vgpu_status vgpu_shm_folder_make(struct vgpu_shm_folder *folder,
                                                 const Vgpu__Sandbox *sandbox,
                                                 struct vgpu_error *error);
void vgpu_shm_folder_remove(struct vgpu_shm_folder *folder);

/* Removes this user's that nobody uses, and those of the sandbox's user. */
void vgpu_shm_folders_sweep(const Vgpu__Sandbox *sandbox);

#endif
