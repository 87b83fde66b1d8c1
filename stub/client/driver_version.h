/* Asks the hosts which CUDA version their drivers have, and opens no session, so that a program may
 * still fork or change its settings afterwards. Any thread may call this. */
#ifndef VGPU_STUB_CLIENT_DRIVER_VERSION_H
#define VGPU_STUB_CLIENT_DRIVER_VERSION_H

#include "stub/client/settings.h"

enum {
    /* What is told where no host answers. Every runtime that vgpu serves accepts it and goes on
     * to cuInit, which can say what is wrong. */
    VGPU_ASSUMED_DRIVER_VERSION = 13000
};

/* The lowest of the hosts' versions and of `own`, as cuDriverGetVersion gives them. */
VGPU_MUST_CHECK vgpu_status vgpu_driver_version_ask(const struct vgpu_settings *settings, int own,
                                                    int *version, struct vgpu_error *error);

#endif
