/* What the stub keeps for each of the program's threads. Only that thread touches it. */
#ifndef VGPU_STUB_CORE_THREAD_H
#define VGPU_STUB_CORE_THREAD_H

#include "codec/base/arena.h"
#include "stub/cuda/core/completion.h"
#include "stub/cuda/core/process.h"

enum {
    VGPU_CONTEXT_STACK_MAX = 1 << 16
};

struct vgpu_call;

/* A thread's default stream in one context. */
struct vgpu_own_stream {
    uint64_t context;
    struct vgpu_track track;
    _Atomic uint64_t capture; /* see capture_state.h */
};

struct vgpu_thread {
    uint64_t number; /* which no other thread ever has */
    struct vgpu_arena arena;
    struct vgpu_lane *lanes[VGPU_HOST_MAX]; /* opened on first use */
    bool lends_lane[VGPU_HOST_MAX]; /* a deferred free may name it, so it must keep its context */
    CUstreamCaptureMode capture_mode;
    uint64_t early_stream; /* that of its last early upload, until it next records an event */
    bool in_callback;
    bool runs_exit;
    const struct vgpu_call *outermost; /* the program's call that it is in, or null */
    bool touches_graphs; /* in the call under way, which names these; see graph_twin.h */
    uint64_t graphs[4];
    struct vgpu_arena capture_info; /* what cuStreamGetCaptureInfo last pointed at */
    uint64_t current;               /* the top of its stack of contexts, or zero */
    uint64_t *below;                /* the rest of that stack */
    size_t below_count, below_capacity;
    struct vgpu_own_stream own_streams[8];
};

/* Made on first use, and freed when the thread ends. Null if there is no memory. */
struct vgpu_thread *vgpu_thread_self(void);

/* While the process exits: holds this thread back for a moment, and says whether all but one are.
 */
void vgpu_thread_hold_back(void);
bool vgpu_threads_are_held_back(void);

/* Null if the session has too many threads. */
struct vgpu_lane *vgpu_thread_lane(struct vgpu_thread *thread, struct vgpu_host *host);

/* In its current context. Null once it has used its own stream in too many. */
struct vgpu_own_stream *vgpu_thread_own_stream(struct vgpu_thread *thread);

CUresult vgpu_thread_push(struct vgpu_thread *thread, uint64_t context);
void vgpu_thread_pop(struct vgpu_thread *thread);

#endif
