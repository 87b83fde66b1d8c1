/* The session's allocations, device and pinned. All of this needs the session's lock. */
#ifndef VGPU_WORKER_MEMORY_H
#define VGPU_WORKER_MEMORY_H

#include "host/worker/job.h"

struct vgpu_allocation {
    struct vgpu_range range;
    enum vgpu_resource resource;
    uint64_t context;
    /* For a twin that kernels can reach: what the client is known to have, and its ticket. */
    unsigned char *shadow;
    uint64_t ticket;
    LIST_ENTRY(vgpu_allocation) tracked;
};

/* Whether the bytes lie in one of the session's allocations or module variables. If they don't,
 * the job's coder gets the error. Without this a copy could name the worker's own memory. */
bool vgpu_owns(struct vgpu_job *job, CUdeviceptr address, size_t size);
bool vgpu_owns_rows(struct vgpu_job *job, CUdeviceptr address, size_t pitch, size_t element_size,
                    size_t width, size_t height);

/* The pinned allocation that holds all of the bytes, or null. */
struct vgpu_allocation *vgpu_memory_find_pinned(struct vgpu_session *session, CUdeviceptr address,
                                                size_t size);

/* After the driver has destroyed the context. Needs the delivery lock too. */
void vgpu_memory_forget_context(struct vgpu_session *session, uint64_t context);

#endif
