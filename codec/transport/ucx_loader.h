/* Loads UCX into the user's process, and keeps it from installing hooks and handlers there. Private
 * to the ucx transport. Any thread may call this. */
#ifndef VGPU_TRANSPORT_UCX_LOADER_H
#define VGPU_TRANSPORT_UCX_LOADER_H

#include "codec/transport/ucx/plugin.h"

/* Loads the plug-in once, as vgpu_ucx_load does, and never unloads it. With an `opening`, it also
 * calls its `open`. */
VGPU_MUST_CHECK vgpu_status vgpu_ucx_enter(const char *path, struct vgpu_ucx_opening *opening,
                                           const struct vgpu_ucx_plugin **out,
                                           struct vgpu_error *error);

#endif
