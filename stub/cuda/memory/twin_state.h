/* What the files behind twin.h share: twin.c keeps the records and takes write-backs, twin_scan.c
 * maps twins, twin_diff.c sends the program's changes, and twin_copy.c serves copies. */
#ifndef VGPU_STUB_MEMORY_TWIN_STATE_H
#define VGPU_STUB_MEMORY_TWIN_STATE_H

#include "codec/cuda/exchange.h"
#include "stub/cuda/memory/twin.h"

/* `lock` guards these. */
struct vgpu_twin {
    struct vgpu_host *host;
    struct vgpu_window span; /* on the host */
    unsigned char *memory;   /* the same bytes here */
    enum vgpu_twin_kind kind;
    bool began_copy_only; /* on the host, which must then be told to map it */
    atomic_bool is_retired;
    atomic_bool is_sole;             /* see sole_twin.h */
    struct vgpu_page_claim *claim;   /* or null */
    size_t ticket_count, read_count; /* of its tickets for writes, and for late reads */

    /* Once tracked. */
    unsigned char *shadow;
    uint64_t ticket;
    bool is_mapped; /* by kernels or graphs. If not, only copies that follow a callback need it: */
    uint64_t late_start, late_end; /* the offsets between which those have read or written */
    struct vgpu_page_watch *watch; /* or null; `sending` guards it */
    /* For a graph twin: the host's `idle_count` plus one at its last launch. Under `sending`. */
    unsigned launched_at;
    bool is_scanned; /* all of it has been searched for pointers into other twins */
};

/* Rows that the device is to write, and that have not been written back yet; or a late read. */
struct vgpu_ticket {
    TAILQ_ENTRY(vgpu_ticket) link;
    uint64_t number;
    const struct vgpu_call *claimant; /* until that has sent its copy, and the ticket is issued */
    struct vgpu_twin *twin;           /* null once that is gone */
    struct vgpu_slices slices;        /* one, for a write */

    bool is_read;
    bool is_stale;   /* the host's bytes may no longer be those of the digest */
    bool is_stopped; /* its stream waits for this process */
    uint64_t digest;
};

static inline unsigned char *vgpu_twin_bytes(const struct vgpu_twin *twin, uint64_t address)
{
    return twin->memory + (address - twin->span.base);
}

static inline bool vgpu_twin_may_be_unmapped(const struct vgpu_twin *twin)
{
    return twin->kind == VGPU_TWIN_REGISTERED || twin->kind == VGPU_TWIN_OF_GRAPH;
}

/* A program may unmap registered memory and never unregister it. A device would go on using the old
 * pages, which nobody sees. */
bool vgpu_twin_is_gone(const struct vgpu_twin *twin, uint64_t address, size_t size);

/* Numbers a listed ticket, and waits for the stream if too many are out. `is_last` says that it
 * must come back unasked, since the next copy's stream may have none to return. Needs no lock. */
CUresult vgpu_ticket_issue(struct vgpu_call *call, struct vgpu_ticket *ticket, CUstream stream,
                           uint64_t *number, bool *is_last);

/* Gives the host the program's present bytes, a chunk at a time. Needs no lock. */
CUresult vgpu_twin_send_rows(struct vgpu_call *call, struct vgpu_twin *twin, struct vgpu_rows rows);

/* All of these need `sending`. A twin that is not retired stays for as long as that is held. */

/* Has both sides keep a shadow, unless they do. `from_zero` says that all its bytes are zeros. */
CUresult vgpu_twin_track(struct vgpu_call *call, struct vgpu_twin *twin, bool from_zero);

/* Maps the twins that any word at a multiple of `stride` points to. Unless it `may_map`, it
 * gives CUDA_ERROR_NOT_READY at the first such twin instead. */
CUresult vgpu_twins_scan(struct vgpu_call *call, const unsigned char *bytes, size_t size,
                         size_t stride, bool may_map);

/* Sends all of the span but what awaits write-back, where the twin has, or will have, newer bytes.
 */
CUresult vgpu_twin_send_span(struct vgpu_call *call, const struct vgpu_twin *twin,
                             struct vgpu_window span, const unsigned char *bytes);

/* Sends what the program has changed between two offsets of a tracked twin. */
CUresult vgpu_twin_send_diff(struct vgpu_call *call, struct vgpu_twin *twin, size_t start,
                             size_t end);

/* One search of all mapped twins for the program's changes. */
struct vgpu_search {
    bool for_copies;    /* and of what queued copies read */
    bool is_background; /* so it can't wait for a remote twin */
    struct vgpu_exchange_round round;
};
CUresult vgpu_twins_send_diffs(struct vgpu_call *call, struct vgpu_search *search);

/* All of these need `lock`. */

/* Gives a copy-only twin its ticket, and a shadow that is zeros or else a copy of its memory. False
 * if there is no room. */
bool vgpu_twin_list(struct vgpu_twin *twin, bool from_zero);

/* The tracked twin with the lowest ticket from this one up, or null. A twin may go whenever the
 * lock is free, so a walk that sends keeps its place by ticket. */
struct vgpu_twin *vgpu_twins_from(struct vgpu_twins *twins, uint64_t ticket);

/* `list` takes over a ticket from malloc, which has no number yet. */
void vgpu_ticket_list(struct vgpu_twins *twins, struct vgpu_ticket *ticket);
void vgpu_ticket_destroy(struct vgpu_host *host, struct vgpu_ticket *ticket);

/* Moves `*start` past bytes that await write-back, and `*end` back to the next that does. For a
 * late read, downloads that were queued after its ticket don't count; otherwise pass zero. */
void vgpu_twin_clip(const struct vgpu_twin *twin, uint64_t late_read, uint64_t *start,
                    uint64_t *end);

#endif
