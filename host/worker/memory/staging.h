/* A context's pinned rings for posted uploads. The driver reads pinned memory asynchronously, so
 * the queue's holder can start an upload without waiting for its stream. The client counts what it
 * has put in them and asks for room before it reaches the capacity, so they are never full. There
 * is one at first, and a far client asks for more. All of this needs the session's lock. */
#ifndef VGPU_WORKER_MEMORY_STAGING_H
#define VGPU_WORKER_MEMORY_STAGING_H

#include "host/worker/core/context.h"

/* `destroy` accepts null, and comes after the driver has destroyed the context. */
struct vgpu_staging *vgpu_staging_create(void);
void vgpu_staging_destroy(struct vgpu_staging *staging);

/* As vgpuStagingRoom says, for the job's stream. Releases the lock. */
void vgpu_staging_grow(struct vgpu_job *job, uint64_t wanted);
uint64_t vgpu_staging_capacity(const struct vgpu_staging *staging);
uint64_t vgpu_staging_released_chunks(const struct vgpu_staging *staging);

/* Room for one upload. Null if the client has exceeded the capacity. */
void *vgpu_staging_reserve(struct vgpu_job *job, struct vgpu_context *context, size_t size);

/* Reads the job's chunk into that room, and starts the copy. For a posted job, which keeps
 * the queue and with it the room. Releases the lock. */
CUresult vgpu_staging_upload(struct vgpu_job *job, void *room, CUdeviceptr target, CUstream stream);

/* For an upload that the client counted, but that did not use a ring. */
void vgpu_staging_skip(struct vgpu_context *context, size_t size);

/* Frees the room of completed uploads. Returns all that was ever freed, as the client counts it. */
uint64_t vgpu_staging_reclaim(struct vgpu_job *job, struct vgpu_context *context);

#endif
