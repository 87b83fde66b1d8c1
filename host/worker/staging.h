/* A context's pinned ring for posted uploads. The driver reads pinned memory asynchronously, so the
 * queue's holder can pass an upload on without waiting for its stream. Needs the session's lock,
 * with the context bound. */
#ifndef VGPU_WORKER_STAGING_H
#define VGPU_WORKER_STAGING_H

#include <cuda.h>

enum {
    VGPU_STAGING_BYTES = 4 << 20,
    VGPU_STAGING_UPLOADS = 1024
};

struct vgpu_context;

/* All zero is an empty one. Positions count up for ever, and index modulo the sizes. */
struct vgpu_staging {
    char *bytes;
    uint64_t head, tail;
    uint64_t newest, oldest;
    struct {
        CUevent done;
        uint64_t end;
    } uploads[VGPU_STAGING_UPLOADS];
};

/* Room for one upload, or null if earlier ones still fill the ring. */
void *vgpu_staging_reserve(struct vgpu_context *context, size_t size);

/* Keeps that room until `stream` gets to where it is now. */
CUresult vgpu_staging_commit(struct vgpu_context *context, size_t size, CUstream stream);

#endif
