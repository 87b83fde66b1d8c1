/* Opens the ucx transport: loads the plug-in (ucx/plugin.h), and exchanges UCX's addresses over the
 * connection that proved the session's key. Any thread may call these. */
#ifndef VGPU_TRANSPORT_UCX_H
#define VGPU_TRANSPORT_UCX_H

#include "codec/transport/transport.h"

#define VGPU_UCX_PLUGIN "libvgpu-ucx.so"

/* For a caller that wants to know early, or that is about to lose its right to open the file. With
 * a null `path`, it looks where vgpu is installed. */
VGPU_MUST_CHECK vgpu_status vgpu_ucx_load(const char *path, struct vgpu_error *error);

/* Like the transport's `create`, but it returns the cause of a failure instead of logging it. */
VGPU_MUST_CHECK vgpu_status vgpu_ucx_create(enum vgpu_side side, int fd, SSL *proof,
                                            int64_t deadline, struct vgpu_transport **out,
                                            struct vgpu_error *error);

#endif
