/* Puts the stub into a folder that the application's container shares. */
#ifndef VGPU_SIDECAR_STUB_COPY_H
#define VGPU_SIDECAR_STUB_COPY_H

#include "codec/base/status.h"

/* Also writes an ld.so.preload that names the copy. Running programs are not disturbed. */
VGPU_MUST_CHECK vgpu_status stub_copy(const char *folder, struct vgpu_error *error);

/* Replaces the topology there. */
VGPU_MUST_CHECK vgpu_status stub_copy_topology(const char *folder, const char *text,
                                               struct vgpu_error *error);

#endif
