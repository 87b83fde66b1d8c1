/* A context's pinned ring for posted uploads. The driver reads pinned memory asynchronously, so the
 * queue's holder can start an upload without waiting for its stream. The client counts what it has
 * put in the ring and asks for room before it reaches the capacity, so the ring is never full. All
 * of this needs the session's lock. */
#ifndef VGPU_WORKER_MEMORY_STAGING_H
#define VGPU_WORKER_MEMORY_STAGING_H

#include "host/worker/core/context.h"

/* `destroy` accepts null. */
struct vgpu_staging *vgpu_staging_create(void);
void vgpu_staging_destroy(struct vgpu_staging *staging);

/* Room for one upload. Null if the client has exceeded the capacity. */
void *vgpu_staging_reserve(struct vgpu_context *context, size_t size);

/* Reads the frame's bulk bytes into that room, and starts the copy. For a posted job, which keeps
 * the queue and with it the room. Releases the lock. */
CUresult vgpu_staging_upload(struct vgpu_job *job, void *room, CUdeviceptr target, CUstream stream);

/* For an upload that the client counted, but that did not use the ring. */
void vgpu_staging_skip(struct vgpu_context *context, size_t size);

/* Frees the room of completed uploads. Returns all that was ever freed, as the client counts it. */
uint64_t vgpu_staging_reclaim(struct vgpu_job *job, struct vgpu_context *context);

#endif
