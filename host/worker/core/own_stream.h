/* A context's streams for the worker's own work, such as zeroing and long uploads.
 *
 * The driver assigns streams round robin to a few hardware queues. Work waits behind whatever
 * blocks its hardware queue: a long kernel, a callback or a wait for a value. On a local GPU the
 * program would not wait there, and only its next call may be able to end the wait. So the worker
 * has one stream for each hardware queue, and uses one that is not blocked. All of this needs the
 * session's lock, with the context bound. */
#ifndef VGPU_WORKER_CORE_OWN_STREAM_H
#define VGPU_WORKER_CORE_OWN_STREAM_H

#include "host/worker/core/job.h"

enum {
    VGPU_OWN_STREAM_COUNT = 8 /* the default of CUDA_DEVICE_MAX_CONNECTIONS */
};

struct vgpu_own_streams {
    CUstream all[VGPU_OWN_STREAM_COUNT];
    unsigned latest;     /* the one that was last found unblocked */
    CUdeviceptr scratch; /* a word for each to write */
};

/* Call this one without the lock. It leaves nothing behind if it fails. */
CUresult vgpu_own_streams_init(struct vgpu_own_streams *streams, CUdeviceptr scratch);
/* Needed only in a green context, since any other takes its streams with it. */
void vgpu_own_streams_fini(struct vgpu_own_streams *streams);

/* Makes `latest` one that is not blocked, or gives CUDA_ERROR_NOT_READY at the deadline. Call this
 * one on a copy, without the lock. */
CUresult vgpu_own_streams_choose(struct vgpu_own_streams *streams, int64_t deadline);

/* Finds one in that context that is not blocked, and waits if all are. Releases the lock. */
CUresult vgpu_own_stream_find(struct vgpu_job *job, uint64_t context, CUstream *stream);

#endif
