/* This worker's endpoints of transfers (codec/cuda/transfer.h). The transfer engine's lock guards
 * them.
 *
 * A stream is held back by waiting for a word in pinned memory, the gate, which the CPU raises. All
 * of an endpoint's work is queued at once, so the device never waits for work that is queued after
 * it, and no driver thread is held as a host function would hold it. The stream counts its progress
 * in another word there, so that following it takes no call to the driver. */
#ifndef VGPU_WORKER_MULTIHOST_TRANSFER_SLOT_H
#define VGPU_WORKER_MULTIHOST_TRANSFER_SLOT_H

#include <stdalign.h>

#include "codec/cuda/transfer.h"
#include "host/worker/core/job.h"

/* It is all zero between transfers. */
struct vgpu_transfer_endpoint {
    vgpuTransfer plan;
    struct vgpu_chunking chunking;
    bool is_sink, is_queued, is_ended;
    CUresult outcome;
    uint64_t waiter; /* the context that is told if it fails, if any */
    uint32_t lane;
    /* The steps that its stream counts. A sink's first shows that it has got to the copy. */
    unsigned mark_count, passed;
    uint64_t moved;   /* the bytes received, or sent */
    uint64_t limit;   /* a sink's latest credit ends here */
    unsigned attempt; /* grows when the bytes must take another link */
    uint64_t link;    /* see host_link.h */
};

/* A sink's latest request, which may come before the source has heard of the transfer. */
struct vgpu_credit {
    uint64_t ticket, received, limit, link;
    unsigned attempt;
};

/* How the other endpoint ended. It may arrive before this endpoint has begun. */
struct vgpu_far_end {
    uint64_t ticket;
    CUresult outcome;
};

struct vgpu_transfer_slot_pages {
    _Atomic uint32_t gate;
    alignas(256) _Atomic uint32_t progress;
    alignas(512) unsigned char bytes[];
};

struct vgpu_transfer_slot {
    uint64_t context; /* zero until it is opened; the next four go with it */
    CUstream stream;
    struct vgpu_transfer_slot_pages *pages;
    uint64_t capacity;
    struct vgpu_charge *charge;
    bool is_opening;
    struct vgpu_transfer_endpoint endpoint;
    struct vgpu_credit credit;
    struct vgpu_far_end far_end;
};

static inline unsigned char *vgpu_transfer_slot_bytes(const struct vgpu_transfer_slot *slot,
                                                      uint64_t offset)
{
    const struct vgpu_chunking *chunking = &slot->endpoint.chunking;
    return slot->pages->bytes + offset / chunking->piece % chunking->buffers * chunking->piece +
           offset % chunking->piece;
}

/* Lets the device copy this many pieces in all. */
void vgpu_transfer_slot_admit(struct vgpu_transfer_slot *slot, uint64_t count);

/* Lets the stream go on. With an error, the program gets that from its next synchronize. */
void vgpu_transfer_slot_end(struct vgpu_session *session, struct vgpu_transfer_slot *slot,
                            CUresult outcome);

/* The rest need the session's lock, and take the transfer engine's themselves. */

/* After a failed call. If it was to begin an endpoint and never claimed the slot,
 * reports its end. */
void vgpu_transfer_slots_note_refusal(struct vgpu_job *job, const ProtobufCMessage *request,
                                      CUresult why);

/* `end` opens the context's gates before the driver destroys it, and `forget` comes after. */
void vgpu_transfer_slots_end_context(struct vgpu_session *session, uint64_t context);
void vgpu_transfer_slots_forget_context(struct vgpu_session *session, uint64_t context);

#endif
