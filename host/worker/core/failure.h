/* Deferred errors: those of posted calls, kept until a synchronize, query or download in the same
 * context can return them.
 *
 * The next such call on any lane gets the error. The lane that made the failed call gets it too,
 * even if another lane got it first, so that its thread never takes failed work for done. A lane
 * keeps one error for each context and graph, and only counts later ones. Any thread may call
 * these. */
#ifndef VGPU_WORKER_CORE_FAILURE_H
#define VGPU_WORKER_CORE_FAILURE_H

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum {
    VGPU_FAILURE_MAX = 4096,
    VGPU_UNKNOWN_GRAPH = 1, /* that of a capture which the failure has invalidated */
};

struct vgpu_failure {
    CUresult error; /* success if there is none */
    const char *method;
    uint32_t lane;
    uint64_t context;    /* zero if it had none, and then it belongs to all */
    uint64_t graph;      /* the graph or executable graph that lacks the call, if any */
    unsigned later;      /* how many more have failed since */
    bool is_due_to_lane; /* its own lane has not had it */
    bool is_unreported;  /* no lane has had it */
};

/* Oldest first. Initialize `lock`; the rest starts as zeros. */
struct vgpu_failures {
    pthread_mutex_t lock;
    atomic_size_t count;
    struct vgpu_failure at[VGPU_FAILURE_MAX];
};

/* Uses the first five fields. False if there is no room. */
bool vgpu_failures_add(struct vgpu_failures *failures, struct vgpu_failure failure);

/* The error that a call must return in place of its own result, if any. If the call has a different
 * error of its own, the deferred one waits for the next call. */
struct vgpu_failure vgpu_failures_take(struct vgpu_failures *failures, uint32_t lane,
                                       uint64_t context, CUresult own);

/* The error that keeps the lane from using this graph, which is not as the program believes. It
 * counts as reported if `takes`. */
struct vgpu_failure vgpu_failures_in_graph(struct vgpu_failures *failures, uint32_t lane,
                                           uint64_t graph, bool takes);

/* The lane's thread has ended. Errors that no lane has had are kept. */
void vgpu_failures_close_lane(struct vgpu_failures *failures, uint32_t lane);

/* The context is destroyed, so its errors no longer matter. */
void vgpu_failures_close_context(struct vgpu_failures *failures, uint64_t context);

#endif
