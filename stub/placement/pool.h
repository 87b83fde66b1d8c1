/* Opens a program's sessions on a pool, with no sidecar. The first process of a command that needs
 * a host chooses for all of them, and the choice holds until that host drains or is gone. Any
 * thread may call these. */
#ifndef VGPU_STUB_PLACEMENT_POOL_H
#define VGPU_STUB_PLACEMENT_POOL_H

#include "stub/client/settings.h"

enum pool_use {
    POOL_FOR_CUDA,
    POOL_FOR_NVML, /* which never waits, keeps no place, and does not fix the choice */
};

struct pool_session {
    /* From vgpu_settings_for_host.  */
    const struct vgpu_settings *settings;
    /* Gets those of the host to use, before each call of `open`. It may be `settings`. */
    struct vgpu_settings *chosen;
    vgpu_status (*open)(void *argument, struct vgpu_error *error);
    void *argument;
    enum pool_use use;
    /* Set to the number of a choice that has had no session of CUDA, and so may change; or zero. */
    unsigned tentative;
};

/* With no pool in the settings, it just calls `open`. */
VGPU_MUST_CHECK vgpu_status pool_open(struct pool_session *session, struct vgpu_error *error);

/* Whether the command has left a tentative choice. It zeroes that once the choice is fixed. */
bool pool_has_moved(const struct vgpu_settings *settings, unsigned *tentative);

/* As vgpu_driver_version_ask. A pool's host is chosen now, so that the answer stays true. */
VGPU_MUST_CHECK vgpu_status pool_driver_version(const struct vgpu_settings *settings,
                                                enum pool_use use, int own, int *version,
                                                struct vgpu_error *error);

/* Messages about hosts name VGPU_HOST. This makes them name the variable that the user set. */
void pool_reword(const struct vgpu_settings *settings, struct vgpu_error *error);

#endif
