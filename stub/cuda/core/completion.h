/* Which work is known to be complete. A stream, event or context with none outstanding is idle, and
 * a synchronize or query of it needs no round trip, unless a posted call may have an error to
 * report.
 *
 * Each message gets a serial number as it joins its host's queue. A track has that of its latest
 * work, and the latest that a reply has proved complete. This is the state machine alone: step.h
 * describes a message to it. Any thread may call these, and none takes a lock. */
#ifndef VGPU_STUB_CORE_COMPLETION_H
#define VGPU_STUB_CORE_COMPLETION_H

#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "codec/cuda/effect.h"

/* Raises a number that only grows, unless another thread has taken it further. */
static inline void vgpu_advance(_Atomic uint64_t *number, uint64_t value)
{
    uint64_t before = *number;
    while (before < value && !atomic_compare_exchange_weak(number, &before, value)) {
    }
}

struct vgpu_track {
    _Atomic uint64_t work, proven;
};

enum {
    VGPU_RECENT_STREAMS = 6
};

struct vgpu_recent_stream {
    _Atomic uint64_t key;
    struct vgpu_track track; /* a late proof for an earlier key is below any work of this one */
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
    /* Streams that have had work, so that their proofs can add up to the context's; the place of
     * the last; and the latest work of any that has lost its place. Under the queue's lock. */
    struct vgpu_recent_stream recent[VGPU_RECENT_STREAMS];
    unsigned last;
    _Atomic uint64_t forgotten_work;
    /* The latest kernel or graph, and the stream of all that are unproven, or zero for several. */
    _Atomic uint64_t kernel_work, kernel_stream;
    _Atomic uint64_t open_wait; /* the latest */
    _Atomic uint64_t twin_work; /* the latest that may change a twin; zero once that is proven */
};

/* A host's. */
struct vgpu_twin_work {
    atomic_uint contexts;   /* that have `twin_work` */
    atomic_uint idle_count; /* how often that has fallen to zero */
};

/* An event's. */
struct vgpu_recording {
    struct vgpu_track track;
    _Atomic uint64_t stream;
    atomic_bool is_hidden; /* a graph or a launch may record it, which the stub would not see */
};

/* What one message does, from its packing until its reply. */
struct vgpu_step {
    /* The caller's. Any of the pointers but the first two may be null. */
    uint64_t *last_serial; /* the host's */
    struct vgpu_twin_work *twin_work;
    uint16_t *frame_flags; /* may get VGPU_FRAME_TWINS_IDLE */
    enum vgpu_effect effect;
    struct vgpu_completion *context;
    struct vgpu_track *stream;
    struct vgpu_recording *event;
    uint64_t stream_key; /* zero if it names no stream */
    bool is_blocking, is_legacy;
    bool is_posted, may_fail, drains; /* as in vgpu_send */
    bool waits_are_known; /* on its host, no stream can be waiting for anything but a kernel */
    bool is_kernel, uses_twins; /* as in vgpu_call */

    bool works;
    bool is_withdrawn;        /* it needed an idle context, and another thread queued work first */
    struct vgpu_track *asked; /* what its success proves complete, if anything */
    uint64_t serial, proof, proof_of_all;
    struct vgpu_recent_stream *recent; /* what else `proof` is of, if anything */
    uint64_t proof_stream;             /* the stream of the record that it asks after, if any */
};

/* Before it is sent, then as the channel's `queued` hook, and then with its reply's result. */
void vgpu_completion_prepare(struct vgpu_step *step);
bool vgpu_completion_queued(void *step);
void vgpu_completion_replied(const struct vgpu_step *step, CUresult result);

/* Undoes a `contexts++` with which a call kept the host from seeming idle. */
void vgpu_twin_work_end(struct vgpu_twin_work *host);

/* Once the context is destroyed or reset. */
void vgpu_completion_forget(struct vgpu_completion *context, struct vgpu_twin_work *host);

/* The track of a created stream, or null. */
typedef struct vgpu_track *vgpu_track_finder(uint64_t stream_key);

/* After `replied` with success: a record that is complete proves all before it in its stream. */
void vgpu_completion_prove_stream(const struct vgpu_step *step, vgpu_track_finder *find);

/* Whether it is a synchronize or query that can only succeed. */
bool vgpu_completion_is_known(const struct vgpu_step *step, vgpu_track_finder *find);

bool vgpu_completion_context_is_idle(const struct vgpu_step *step);

/* Whether a query has shown work to be complete, whose output only a wait for it would print. */
bool vgpu_completion_may_owe_output(const struct vgpu_completion *context);

/* Whether its context is idle, or else its stream is, and the others have only copies and sets,
 * which end by themselves. Libraries leave such work in streams that nothing ever waits for. */
bool vgpu_completion_cannot_block(const struct vgpu_step *step);

/* A kernel may be waiting for a word to change. These say whether the step's stream may be waiting
 * for such a kernel, and whether its work may run beside one, and so release it. */
bool vgpu_completion_may_follow_kernel(const struct vgpu_step *step);
bool vgpu_completion_may_release_kernel(const struct vgpu_step *step);

/* The one stream that has unproven kernels, as seen from the step's context, or zero. */
uint64_t vgpu_completion_kernel_stream(const struct vgpu_step *step);

/* Whether a context has work that is not known to be complete. `*proven` grows with what is. */
bool vgpu_completion_is_outstanding(const struct vgpu_completion *context, uint64_t *proven);

#endif
