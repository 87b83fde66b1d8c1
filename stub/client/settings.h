/* The client's settings. Each comes from the first of these that has it: the environment, the
 * user's client.conf, the machine's client.conf. */
#ifndef VGPU_CLIENT_SETTINGS_H
#define VGPU_CLIENT_SETTINGS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "codec/base/status.h"

struct vgpu_settings {
    char host[PATH_MAX];        /* VGPU_HOST; empty if not set */
    char credentials[PATH_MAX]; /* VGPU_CREDENTIALS; empty if not set */
    char stats[PATH_MAX];       /* VGPU_STATS; empty if not set */
    uint32_t transport;         /* VGPU_TRANSPORT as a Vgpu__Transport; none means `auto` */
    bool sync;                  /* VGPU_SYNC */
};

/* Also applies VGPU_LOG. */
VGPU_MUST_CHECK vgpu_status vgpu_settings_load(struct vgpu_settings *settings,
                                               struct vgpu_error *error);

#endif
