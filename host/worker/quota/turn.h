/* The worker's side of host/daemon/tenant/schedule.h. While its tenant is free, a launch costs one
 * look at the gate. Otherwise it waits for the tenant's turn, and an event follows it, by which a
 * keeper thread times the work until it drains. Only about 10 ms of work is let in at once, since
 * what is in the device's queue can't be taken back when the turn ends.
 *
 * All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_TURN_H
#define VGPU_WORKER_QUOTA_TURN_H

#include "host/worker/core/job.h"

struct vgpu_turn {
    struct vgpu_turn_state *timed; /* null if the launch is not timed */
    uint64_t context;
    CUstream stream;
};

/* May go away, as VGPU_AWAY does. `context` is the stream's. */
struct vgpu_turn vgpu_turn_take(struct vgpu_job *job, uint64_t context, CUstream stream);

/* After the launch. Returns its result. */
CUresult vgpu_turn_note(struct vgpu_job *job, struct vgpu_turn turn, CUresult result);

/* Evaluates a launch into the stream that the job names, in turn and away. */
#define VGPU_IN_TURN(job, stream, launch)                                                          \
    ({                                                                                             \
        struct vgpu_turn turn_ = vgpu_turn_take((job), (job)->stream_context, (stream));           \
        vgpu_turn_note((job), turn_, VGPU_AWAY((job), (launch)));                                  \
    })

/* Its events are gone. */
void vgpu_turn_forget_context(struct vgpu_session *session, uint64_t context);

#endif
