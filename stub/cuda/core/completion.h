/* Which work is known to be complete. A stream, event or context with none outstanding is idle,
 * and a synchronize or query of it is answered here, unless a posted call may have an error to
 * report.
 *
 * Each message gets a serial number as it joins its host's queue. A track has that of its latest
 * work, and the latest that a reply has proved complete. Whatever names a stream counts as work.
 * Any thread may call these, and none takes a lock. */
#ifndef VGPU_STUB_CORE_COMPLETION_H
#define VGPU_STUB_CORE_COMPLETION_H

#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct vgpu_call;
struct vgpu_host;
struct vgpu_item;

struct vgpu_track {
    _Atomic uint64_t work, proven;
};

/* A context's. */
struct vgpu_completion {
    struct vgpu_track all;
    struct vgpu_track blocking; /* the legacy stream, and all those that it waits for */
    _Atomic uint64_t legacy_work;
    struct vgpu_track errors; /* posted calls, and how far they are known to have succeeded */
    /* Queries that succeeded, and how far a synchronize has followed them. Only that prints what
     * kernels wrote, and has pools give memory back. */
    struct vgpu_track queries;
    /* The stream with the latest work, and the latest work of any other. Under the queue's lock. */
    uint64_t last_stream, other_work;
};

/* An event's. */
struct vgpu_recording {
    struct vgpu_track track;
    _Atomic uint64_t stream;
    atomic_bool is_hidden; /* a graph or a launch may record it, which the stub would not see */
};

/* What one message does, from vgpu_completion_prepare until its reply. */
struct vgpu_step {
    struct vgpu_host *host;
    struct vgpu_completion *context;
    struct vgpu_track *stream, *event; /* either may be null */
    uint64_t stream_key;
    bool is_blocking, is_legacy;
    bool works, records, may_fail, is_query;
    bool needs_idle, is_withdrawn; /* as it is if another thread has queued work first */
    struct vgpu_track *asked;      /* what its success proves complete, if anything */
    uint64_t serial, proof, proof_of_all;
};

/* As a message's handles are packed. */
void vgpu_completion_name_event(struct vgpu_call *call, struct vgpu_item *event);

/* Before it is sent, then as the channel's `queued` hook, and then with its reply's result. */
void vgpu_completion_prepare(struct vgpu_call *call, uint16_t method, bool is_posted,
                             struct vgpu_step *step);
bool vgpu_completion_queued(void *step);
void vgpu_completion_replied(const struct vgpu_step *step, CUresult result);

/* Whether it is a synchronize or query that can only succeed. */
bool vgpu_completion_answers(const struct vgpu_call *call, const struct vgpu_step *step);

/* Whether the stream's whole context is idle, so that work given to it now would begin at once,
 * and no other process could tell. */
bool vgpu_completion_is_idle(struct vgpu_call *call, CUstream stream);

#endif
