/* What twin.c, which keeps the records and takes write-backs, shares with twin_send.c. */
#ifndef VGPU_STUB_MEMORY_TWIN_STATE_H
#define VGPU_STUB_MEMORY_TWIN_STATE_H

#include "stub/cuda/memory/twin.h"

/* `lock` guards these. */
struct vgpu_twin {
    struct vgpu_host *host;
    struct vgpu_window span; /* on the host */
    unsigned char *memory;   /* the same bytes here */
    bool is_graph_twin, has_own_pages;
    atomic_bool is_retired;
    size_t ticket_count;

    /* Once tracked. */
    unsigned char *shadow;
    uint64_t ticket;
    bool is_mapped; /* by kernels or graphs. If not, only copies that follow a callback need it: */
    uint64_t late_start, late_end; /* the offsets between which those have read or written */
    bool is_watched;               /* see dirty_pages.h */
    bool is_scanned;               /* all of it has been searched for pointers into other twins */
};

/* Rows that the device is to write, and that have not been written back yet. */
struct vgpu_ticket {
    TAILQ_ENTRY(vgpu_ticket) link;
    uint64_t number;
    struct vgpu_twin *twin; /* null once that is gone */
    struct vgpu_rows rows;
};

static inline unsigned char *vgpu_twin_bytes(const struct vgpu_twin *twin, uint64_t address)
{
    return twin->memory + (address - twin->span.base);
}

/* All of these need `lock`. */

/* Gives a copy-only twin its ticket, and a shadow that is zeros or else a copy of its memory. False
 * if there is no room. */
bool vgpu_twin_list(struct vgpu_twin *twin, bool from_zero);

/* The tracked twin with the lowest ticket from this one up, or null. A twin may go whenever the
 * lock is free, so a walk that sends keeps its place by ticket. */
struct vgpu_twin *vgpu_twins_from(struct vgpu_twins *twins, uint64_t ticket);

/* Moves `*start` past bytes that await write-back, and `*end` back to the next that does. */
void vgpu_twin_clip(const struct vgpu_twin *twin, uint64_t *start, uint64_t *end);

#endif
