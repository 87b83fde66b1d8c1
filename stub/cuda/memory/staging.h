/* The stub's count of the room in a context's staging: the worker's pinned memory, from which
 * posted uploads run when their streams get to them. Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_STAGING_H
#define VGPU_STUB_MEMORY_STAGING_H

#include "stub/cuda/core/object.h"

/* Takes room for an upload, and may ask the host for it. Null if the upload must wait instead. */
struct vgpu_staging *vgpu_staging_take(struct vgpu_call *call, CUstream stream, size_t size);

/* All that was taken must come to one of these: each chunk once it is sent, or the rest at once. */
void vgpu_staging_note_sent(struct vgpu_staging *staging, size_t size);
void vgpu_staging_give_back(struct vgpu_staging *staging, size_t size);

#endif
