/* The pages behind the program's pinned memory. */
#ifndef VGPU_WORKER_MEMORY_PINNED_H
#define VGPU_WORKER_MEMORY_PINNED_H

#include "codec/base/window.h"
#include "host/worker/core/session.h"

/* Maps pages, which the client can map too if the transport shares memory, and registers them in
 * the current context. May block, so call it without the session's lock. */
CUresult vgpu_pinned_map(struct vgpu_session *session, size_t size, void **out);

/* Maps private pages at a given address, without registering them. Needs the session's lock. */
CUresult vgpu_pinned_map_private(struct vgpu_session *session, struct vgpu_window span);
void vgpu_pinned_unmap_private(struct vgpu_session *session, struct vgpu_window span);

/* For pages of either kind, once the driver has released them. */
void vgpu_pinned_unmap(struct vgpu_session *session, struct vgpu_window span);

#endif
