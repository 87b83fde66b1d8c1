/* The errors of posted calls, kept until a synchronize, query or download in the same context can
 * return them.
 *
 * The next such call on any lane gets the error. The culprit's own lane gets it too, even if
 * another was first, since its thread must never take for done the work that it asked for. A lane
 * keeps one error for each context, and counts the rest. Any thread may call these. */
#ifndef VGPU_WORKER_CORE_FAILURE_H
#define VGPU_WORKER_CORE_FAILURE_H

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum {
    VGPU_FAILURE_MAX = 4096
};

struct vgpu_failure {
    CUresult error; /* success if there is none */
    const char *method;
    uint32_t lane;
    uint64_t context; /* zero if it had none, and then it belongs to all */
    unsigned later;   /* how many more have failed since */
    bool owed;        /* to the lane itself */
    bool untold;      /* to anyone */
};

/* Oldest first. Initialize `lock`; the rest starts as zeros. */
struct vgpu_failures {
    pthread_mutex_t lock;
    atomic_size_t count;
    struct vgpu_failure at[VGPU_FAILURE_MAX];
};

/* Takes the first four fields. False if there is no room. */
bool vgpu_failures_add(struct vgpu_failures *failures, struct vgpu_failure failure);

/* What a call must return in place of `own`, if anything. When the call has a different error of
 * its own to return, the deferred one keeps. */
struct vgpu_failure vgpu_failures_take(struct vgpu_failures *failures, uint32_t lane,
                                       uint64_t context, CUresult own);

/* The lane's thread has ended. An error that nobody has been told of stays. */
void vgpu_failures_close_lane(struct vgpu_failures *failures, uint32_t lane);

/* The context has gone, and with it all that its calls were to do. */
void vgpu_failures_close_context(struct vgpu_failures *failures, uint64_t context);

#endif
