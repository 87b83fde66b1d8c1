/* This worker's halves of crossings (codec/cuda/crossing.h). The ferry's lock guards them.
 *
 * A stream is held back by waiting for a word in pinned memory, the gate, which the CPU raises. All
 * of a half's work is queued at once, so the device never waits for work that is queued after it,
 * and no driver thread is held as a host function would hold it. The stream counts its progress in
 * another word there, so that following it takes no call to the driver. */
#ifndef VGPU_WORKER_MULTIHOST_BERTH_H
#define VGPU_WORKER_MULTIHOST_BERTH_H

#include <stdalign.h>

#include "codec/cuda/crossing.h"
#include "host/worker/core/job.h"

/* It is all zero between crossings. */
struct vgpu_half {
    vgpuCrossing plan;
    struct vgpu_cut cut;
    bool is_sink, is_queued, is_ended;
    CUresult outcome;
    uint64_t waiter; /* the context that is told if it fails, if any */
    uint32_t lane;
    /* The steps that its stream counts. A sink's first shows that it has got to the copy. */
    unsigned mark_count, passed;
    uint64_t moved;   /* the bytes received, or sent */
    uint64_t limit;   /* as a sink last asked */
    unsigned attempt; /* the same; it grows when the bytes must take another way */
    uint64_t link;    /* the way, as in peer.h */
};

/* A sink's latest request, which may come before the source has heard of the crossing. */
struct vgpu_want {
    uint64_t ticket, received, limit, link;
    unsigned attempt;
};

/* Word of the other half's end, which may overtake this half. */
struct vgpu_far_end {
    uint64_t ticket;
    CUresult outcome;
};

struct vgpu_berth_pages {
    _Atomic uint32_t gate;
    alignas(256) _Atomic uint32_t progress;
    alignas(512) unsigned char bytes[];
};

struct vgpu_berth {
    uint64_t context; /* zero until it is opened; the next four go with it */
    CUstream stream;
    struct vgpu_berth_pages *pages;
    uint64_t capacity;
    struct vgpu_charge *charge;
    bool is_opening;
    struct vgpu_half half;
    struct vgpu_want want;
    struct vgpu_far_end far_end;
};

static inline unsigned char *vgpu_berth_bytes(const struct vgpu_berth *berth, uint64_t offset)
{
    const struct vgpu_cut *cut = &berth->half.cut;
    return berth->pages->bytes + offset / cut->piece % cut->slots * cut->piece +
           offset % cut->piece;
}

/* Lets the device copy this many pieces in all. */
void vgpu_berth_admit(struct vgpu_berth *berth, uint64_t count);

/* Lets the stream go on. With an error, the program gets that from its next synchronize. */
void vgpu_berth_end(struct vgpu_session *session, struct vgpu_berth *berth, CUresult outcome);

/* The rest need the session's lock, and take the ferry's themselves. */

/* After a call that failed: if it was a half that never got to its berth, that is reported too. */
void vgpu_berths_note_refusal(struct vgpu_job *job, const ProtobufCMessage *request, CUresult why);

/* Whether one's pinned memory starts here. */
bool vgpu_berths_own(const struct vgpu_session *session, CUdeviceptr address);

/* Before the driver destroys a context, which would wait for its gates; and after. */
void vgpu_berths_end_context(struct vgpu_session *session, uint64_t context);
void vgpu_berths_forget_context(struct vgpu_session *session, uint64_t context);

#endif
