/* The errors of posted calls, kept until a synchronize, query or download can return them.
 *
 * The next such call on any lane gets the error. The culprit's own lane gets it too, even if
 * another was first, since its thread must never take for done the work that it asked for. A lane
 * keeps one error and counts the rest. All of this needs the session's lock. */
#ifndef VGPU_WORKER_FAILURE_H
#define VGPU_WORKER_FAILURE_H

#include <cuda.h>
#include <stdbool.h>
#include <sys/queue.h>

struct vgpu_failure {
    CUresult error; /* success if there is none */
    const char *method;
    unsigned later; /* how many more of the lane's calls have failed since */
};

/* All zero is a lane with none. */
struct vgpu_lane_failure {
    struct vgpu_failure first;
    bool owed;   /* to the lane itself */
    bool untold; /* to anyone, and so in the list */
    TAILQ_ENTRY(vgpu_lane_failure) link;
};

struct vgpu_failures {
    TAILQ_HEAD(, vgpu_lane_failure) untold;
};

void vgpu_failures_init(struct vgpu_failures *failures);

void vgpu_failures_add(struct vgpu_failures *failures, struct vgpu_lane_failure *lane,
                       const char *method, CUresult error);

/* What a call on this lane must return in place of `own`, if anything. When the call has a
 * different error of its own to return, the deferred one keeps. */
struct vgpu_failure vgpu_failures_take(struct vgpu_failures *failures,
                                       struct vgpu_lane_failure *lane, CUresult own);

/* The lane's thread has ended. An error that nobody has been told of stays. */
void vgpu_failures_close_lane(struct vgpu_lane_failure *lane);

#endif
