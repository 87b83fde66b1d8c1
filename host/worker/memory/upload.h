/* Early uploads, and the chunks of a long upload after its first. They pass through the context's
 * bounce buffer: two pinned chunks, so that the device copies one while the next arrives. All of
 * this needs the queue and the session's lock. */
#ifndef VGPU_WORKER_MEMORY_UPLOAD_H
#define VGPU_WORKER_MEMORY_UPLOAD_H

#include "host/worker/core/job.h"

/* A context's. It starts as zeros. */
struct vgpu_upload_buffer {
    unsigned next_chunk; /* modulo two */
    bool is_busy;        /* a copy may be under way */
    const char *copied;  /* the chunk that the latest copy reads */
    CUstream stream;     /* the stream of that copy */
    unsigned copies;     /* how many have been started */
};

struct vgpu_chunk {
    char *bytes; /* in a bounce buffer; null for no chunk */
    size_t size;
    CUdeviceptr target;
    uint64_t context;
    uint32_t lane;
    bool is_early; /* nothing else is queued, so waits for the device are short */
};

/* A session's. It starts as zeros. */
struct vgpu_uploads {
    struct vgpu_chunk arriving; /* its call has returned, and the transport is still receiving it */
    struct vgpu_chunk unfinished; /* the latest of an early upload that has more */
};

/* After the first chunk, while the program still waits: picks the stream for the rest. Releases the
 * lock. */
CUresult vgpu_upload_prepare(struct vgpu_job *job);

static inline bool vgpu_upload_is_under_way(const struct vgpu_uploads *uploads)
{
    return uploads->arriving.bytes || uploads->unfinished.bytes;
}

/* Unless the job goes on with that upload: waits for the arriving chunk and starts its copy, and
 * waits for the copy of an early one. This must precede any other call, which comes after that
 * chunk in issue order and may free its target or the bounce buffer. */
void vgpu_upload_finish_chunk(struct vgpu_job *job);

#endif
