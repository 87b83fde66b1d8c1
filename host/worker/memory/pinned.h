/* Pinned memory, which also backs the client's registered memory. */
#ifndef VGPU_WORKER_MEMORY_PINNED_H
#define VGPU_WORKER_MEMORY_PINNED_H

#include "host/worker/core/session.h"

/* Once the driver has let go of the pages. */
void vgpu_pinned_unmap(struct vgpu_session *session, struct vgpu_window span);

#endif
