/* The worker's side of the upload cache. A lane holds one piece of an upload, which came from the
 * tenant's cache or from the client. The upload's chunks then carry no bytes, and take theirs from
 * the piece. All of this needs the queue and the session's lock. */
#ifndef VGPU_WORKER_MEMORY_PIECE_H
#define VGPU_WORKER_MEMORY_PIECE_H

#include "host/worker/core/job.h"

/* Null for want of memory. `tenant_folder` is -1 if the host has none. */
struct vgpu_upload_cache *vgpu_upload_cache_create(int tenant_folder);

/* The tenant's limit, or zero if it has no cache. */
uint64_t vgpu_upload_cache_limit(const struct vgpu_session *session);

/* The size of the job's chunk for that address. Zero if it has neither bulk bytes nor a piece. */
size_t vgpu_chunk_size(const struct vgpu_job *job, CUdeviceptr target);

/* As vgpu_job_read_bulk and vgpu_job_fetch_bulk, for that chunk. */
void vgpu_chunk_read(struct vgpu_job *job, CUdeviceptr target, void *bytes);
bool vgpu_chunk_fetch(struct vgpu_job *job, CUdeviceptr target, void *bytes);

#endif
