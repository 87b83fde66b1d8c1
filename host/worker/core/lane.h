/* A lane: the worker's state for one of the program's threads. It belongs to the thread that is
 * running a call of that lane. */
#ifndef VGPU_WORKER_CORE_LANE_H
#define VGPU_WORKER_CORE_LANE_H

#include <semaphore.h>

#include "host/worker/core/runner.h"
#include "proto/session.h"

/* A module's image, while it arrives and until the call that loads it. */
struct vgpu_image {
    char *bytes;
    size_t size, filled;
    unsigned unlinked;
    bool is_cached; /* the client sent only its digest, and expects it in the image cache */
    bool is_to_be_cached;
    vgpuDigest digest;
};

/* Part of an upload; see memory/piece.h. */
struct vgpu_piece {
    char *bytes;
    CUdeviceptr target;
    size_t size, filled;
};

struct vgpu_lane {
    uint32_t number;
    uint64_t context;
    CUstreamCaptureMode capture_mode;
    struct vgpu_image image;
    struct vgpu_piece piece;
    CUdeviceptr dropped_from; /* see vgpuUploadEnd */
    uint64_t device_node;     /* see vgpuLastDeviceNode */

    /* Its own thread, started by its first waited call. */
    bool has_thread;
    sem_t handed_queue;
    struct vgpu_runner runner;
};

#endif
