/* Makes launches keep to the tenant's time slices; host/daemon/tenant/schedule.h grants those.
 *
 * While the tenant has no rival and no cap, a launch only reads the gate (but see sampler.h).
 * Otherwise it waits for the tenant's time slice, and is followed by a marker (core/completion.h).
 * The GPU timer polls the markers, and charges the tenant for the time until the work drains. Only
 * about 10 ms of work is admitted at once, since work in the device's queue can't be withdrawn when
 * the time slice ends.
 *
 * All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_TIME_SLICE_H
#define VGPU_WORKER_QUOTA_TIME_SLICE_H

#include "host/worker/core/job.h"

struct vgpu_time_slice {
    struct vgpu_time_slice_state *timed; /* null if the launch is not timed */
    uint64_t context;
    CUstream stream;
    struct vgpu_marker *start; /* recorded before the launch, or null */
};

/* Before the launch. May release the lock. `context` is the stream's. */
struct vgpu_time_slice vgpu_time_slice_take(struct vgpu_job *job, uint64_t context,
                                            CUstream stream);

/* After the launch. Returns its result. */
CUresult vgpu_time_slice_note(struct vgpu_job *job, struct vgpu_time_slice slice, CUresult result);

/* Evaluates a launch into the stream that the job names, in the tenant's time slice and without the
 * lock. */
#define VGPU_IN_TIME_SLICE(job, stream, launch)                                                    \
    ({                                                                                             \
        struct vgpu_time_slice slice_ =                                                            \
            vgpu_time_slice_take((job), (job)->stream_context, (stream));                          \
        vgpu_time_slice_note((job), slice_, VGPU_AWAY((job), (launch)));                           \
    })

#endif
