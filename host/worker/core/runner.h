/* The state of one of the worker's threads. Only that thread touches it. */
#ifndef VGPU_WORKER_CORE_RUNNER_H
#define VGPU_WORKER_CORE_RUNNER_H

#include <cuda.h>
#include <stdbool.h>

#include "codec/base/arena.h"
#include "proto/session.h"

struct vgpu_session;

struct vgpu_runner {
    struct vgpu_session *session;
    struct vgpu_arena arena;
    bool holds_queue;
    uint64_t bound_context; /* the id of the driver's current context on this thread */
    uint64_t bound_epoch;
    CUstreamCaptureMode capture_mode;      /* the driver's, on this thread */
    unsigned char chunk[VGPU_CHUNK_BYTES]; /* for bulk bytes; untouched, it takes no memory */
};

#endif
