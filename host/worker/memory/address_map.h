/* The session's allocations, by address. All of this needs the session's lock. */
#ifndef VGPU_WORKER_MEMORY_ADDRESS_MAP_H
#define VGPU_WORKER_MEMORY_ADDRESS_MAP_H

#include "codec/base/ranges.h"
#include "host/worker/core/job.h"

enum vgpu_memory_kind {
    VGPU_ON_DEVICE,
    VGPU_PINNED,
    VGPU_MANAGED,
    VGPU_RESERVED, /* only addresses */
};

struct vgpu_allocation {
    struct vgpu_range range;
    enum vgpu_memory_kind kind;
    uint64_t context; /* zero if it outlives every context */
    /* What pays for it, if anything does: a reference to a charge, or else its pool. */
    struct vgpu_charge *charge;
    struct vgpu_pool *pool;
    uint64_t skew;         /* how far the driver's own allocation starts before it */
    CUdeviceptr unaligned; /* an earlier try that was not page-aligned, freed with this one */
    /* `twin_lock` guards the rest. */
    bool is_dying; /* the driver may be destroying its context */
    /* For a tracked twin: a copy of the bytes that the client is known to have, and its ticket. */
    struct vgpu_window shadowed;
    unsigned char *shadow;
    uint64_t ticket, serial;
    LIST_ENTRY(vgpu_allocation) tracked;
};

struct vgpu_address_map {
    const struct vgpu_address_space *address_space;
    bool is_pinning; /* see api/pinned.c */
    /* To change `ranges` takes both the session's lock and `twin_lock`; to read it takes either. */
    struct vgpu_ranges ranges;
    pthread_mutex_t twin_lock;            /* guards the rest, and the list of write-backs */
    LIST_HEAD(, vgpu_allocation) tracked; /* the twins that have a shadow, newest first */
    uint64_t tracked_serial, tracked_removals;
};

/* Whether the bytes lie in one of the session's allocations or module variables. If they don't,
 * the job's coder gets the error. Without this a copy could name the worker's own memory. */
bool vgpu_owns(struct vgpu_job *job, CUdeviceptr address, size_t size);
bool vgpu_owns_rows(struct vgpu_job *job, CUdeviceptr address, size_t pitch, size_t element_size,
                    size_t width, size_t height);

/* For a batch of ranges. Arrays that are null are the driver's to refuse. */
bool vgpu_owns_each(struct vgpu_job *job, const CUdeviceptr *addresses, const size_t *sizes,
                    size_t count);

/* Where the allocation that holds this address starts; the address itself if there is none. */
CUdeviceptr vgpu_memory_start(struct vgpu_session *session, CUdeviceptr address);

/* What pays for the allocation that holds this address, or null. */
struct vgpu_charge *vgpu_memory_charge(struct vgpu_session *session, CUdeviceptr address);

/* The pinned or managed allocation that holds all of the bytes, or null. `twin_lock` is enough for
 * this one. */
struct vgpu_allocation *vgpu_memory_find_twin(struct vgpu_session *session, CUdeviceptr address,
                                              size_t size);

/* If it succeeds, the record takes over what pays for `made`. `untrack` refunds that. */
CUresult vgpu_memory_track(struct vgpu_session *session, struct vgpu_allocation made);
CUresult vgpu_memory_track_of_graph(struct vgpu_job *job, CUdeviceptr address, size_t size);
CUresult vgpu_memory_track_variable(struct vgpu_job *job, CUdeviceptr address, size_t size);
void vgpu_memory_untrack(struct vgpu_session *session, struct vgpu_allocation *allocation);

/* Before and after the driver frees memory. The record is removed first, since the driver may give
 * the address to another thread at once. `end_free` restores it if `result` is an error, and
 * otherwise refunds it. */
struct vgpu_allocation vgpu_memory_take_out(struct vgpu_session *session,
                                            struct vgpu_allocation *allocation);
struct vgpu_allocation vgpu_memory_begin_free(struct vgpu_session *session, CUdeviceptr address);
CUresult vgpu_memory_end_free(struct vgpu_session *session, const struct vgpu_allocation *going,
                              CUresult result);

/* As `context_dying` and `context_destroyed` in core/hooks.h. */
void vgpu_memory_set_dying(struct vgpu_session *session, uint64_t context, bool is_dying);
void vgpu_memory_forget_context(struct vgpu_session *session, uint64_t context);

#endif
