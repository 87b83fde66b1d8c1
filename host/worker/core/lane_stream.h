/* Per-thread default streams. Any of the worker's threads may run a lane's posted calls, so the
 * driver's per-thread stream would be the wrong thread's. Instead, each lane gets a blocking stream
 * in each context. */
#ifndef VGPU_WORKER_CORE_LANE_STREAM_H
#define VGPU_WORKER_CORE_LANE_STREAM_H

#include "host/worker/core/job.h"

struct vgpu_lane_stream {
    CUstream real;
    uint64_t number; /* see `stream` in vgpu_job */
};

/* In the lane's current context. A failure goes to the job's coder. */
CUstream vgpu_stream_of_lane(struct vgpu_job *job);

#endif
