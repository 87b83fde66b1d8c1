/* A context's streams for the worker's own work, such as zeroing and long uploads.
 *
 * Streams share a few hardware queues, which a driver gives out in turn, and work waits behind
 * whatever holds its queue: a long kernel, a callback, a waited value. The program would not have
 * met that wait, and may be the one who has to end it. So the worker has a stream for each queue,
 * and uses one that answers. All of this needs the session's lock, with the context bound. */
#ifndef VGPU_WORKER_CORE_OWN_STREAM_H
#define VGPU_WORKER_CORE_OWN_STREAM_H

#include "host/worker/core/job.h"

enum {
    VGPU_OWN_STREAM_COUNT = 8 /* the default of CUDA_DEVICE_MAX_CONNECTIONS */
};

struct vgpu_own_streams {
    CUstream all[VGPU_OWN_STREAM_COUNT];
    unsigned latest;     /* the one that last answered */
    CUdeviceptr scratch; /* a word for each to write */
};

/* This one is without the lock. It leaves nothing behind if it fails. */
CUresult vgpu_own_streams_init(struct vgpu_own_streams *streams, CUdeviceptr scratch);
/* Only where they would outlive their context. */
void vgpu_own_streams_fini(struct vgpu_own_streams *streams);

/* Finds one in that context whose queue is moving, and waits if none is. Goes away. */
CUresult vgpu_own_stream_find(struct vgpu_job *job, uint64_t context, CUstream *stream);

#endif
