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

enum {
    VGPU_MANAGED_BLOCK = 64 << 10
};

/* What managed.h knows of one block of an allocation. */
struct vgpu_managed_block {
    uint64_t same_at; /* the stamp when it last matched its shadow */
    uint64_t digest;  /* of that shadow */
    bool has_digest;
};

struct vgpu_allocation {
    struct vgpu_range range;
    enum vgpu_memory_kind kind;
    uint64_t context; /* zero if it outlives every context */
    uint64_t owner;   /* a managed variable's module or library */
    /* What pays for it, if anything does: a reference to a charge, or else its pool. */
    struct vgpu_charge *charge;
    struct vgpu_pool *pool;
    uint64_t skew;         /* how far the driver's own allocation starts before it */
    CUdeviceptr unaligned; /* an earlier try that was not page-aligned, freed with this one */
    bool is_shared;        /* pinned pages that the client maps too */
    bool is_guarded;       /* pinned pages of the worker's alone, between two unmapped ones */
    bool is_in_place;      /* the client's registered memory, at the client's own address */
    bool has_edges;        /* its first and last pages are mappings of their own: see pinned.h */
    uint64_t offset;      /* of shared pages in place, in their file. Others lie at their address */
    bool is_being_mapped; /* see vgpu_serve_vgpuTwinMap */
    /* For a twin that began as copy-only: another address of its pages, which only the worker
     * knows. Its own has no access until it is mapped. */
    CUdeviceptr alias;
    /* `twin_lock` guards the rest. */
    bool is_copy_only; /* to change this takes the session's lock too */
    bool is_dying;     /* the driver may be destroying its context */
    /* For a tracked twin: a copy of the bytes that the client is known to have, and its ticket. */
    struct vgpu_window shadowed;
    unsigned char *shadow;
    struct vgpu_managed_block *blocks; /* or null */
    uint64_t ticket, serial;
    LIST_ENTRY(vgpu_allocation) tracked;
};

struct vgpu_address_map {
    const struct vgpu_address_space *address_space;
    bool is_pinning; /* see api/pinned.c */
    /* Shared pages that the client is to clear, and whether one could not be listed: see pinned.h.
     */
    SLIST_HEAD(, vgpu_given_back) given_back;
    bool has_lost_count;
    LIST_HEAD(, vgpu_zeroed_mapping) zeroed; /* see zero_physical.h */
    atomic_bool has_told_conflict;
    /* To change `ranges` takes both the session's lock and `twin_lock`; to read it takes either. */
    struct vgpu_ranges ranges;
    pthread_mutex_t twin_lock;            /* guards the rest, and the list of write-backs */
    LIST_HEAD(, vgpu_allocation) tracked; /* the twins that have a shadow, newest first */
    uint64_t tracked_serial, tracked_removals;
    _Atomic uint64_t tracked_bytes;
    struct vgpu_managed *managed; /* null until it is first needed; to set it takes both locks */
};

/* Whether the bytes lie in one of the session's allocations or module variables. If they don't,
 * the job's coder gets the error. Without this a copy could name the worker's own memory. */
bool vgpu_owns(struct vgpu_job *job, CUdeviceptr address, size_t size);
bool vgpu_owns_rows(struct vgpu_job *job, CUdeviceptr address, size_t pitch, size_t element_size,
                    size_t width, size_t height);

/* Stricter: not the worker's own mappings, whose memory could then be kept with no charge. */
bool vgpu_owns_allocation(struct vgpu_job *job, CUdeviceptr address);

/* As the first two, for a copy or a set, which must use the address that these leave in `*address`.
 * Its target comes first. */
bool vgpu_copies(struct vgpu_job *job, CUdeviceptr *address, size_t size);
bool vgpu_copies_rows(struct vgpu_job *job, CUdeviceptr *address, size_t pitch, size_t element_size,
                      size_t width, size_t height);

/* Where a copy, or this process's CPU, can reach that byte of the allocation. */
static inline CUdeviceptr vgpu_copy_address(const struct vgpu_allocation *allocation,
                                            CUdeviceptr address)
{
    return allocation && allocation->is_copy_only
               ? allocation->alias + (address - allocation->range.span.base)
               : address;
}

static inline unsigned char *vgpu_twin_bytes(const struct vgpu_allocation *twin,
                                             CUdeviceptr address)
{
    return (unsigned char *)(uintptr_t)vgpu_copy_address(twin, address);
}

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

/* For a twin that has been given its shadow. This one needs only `twin_lock`. */
void vgpu_memory_list_tracked(struct vgpu_session *session, struct vgpu_allocation *twin);

/* If it succeeds, the record takes over what pays for `made`. `untrack` refunds that. */
CUresult vgpu_memory_track(struct vgpu_session *session, struct vgpu_allocation made);
CUresult vgpu_memory_track_of_graph(struct vgpu_job *job, CUdeviceptr address, size_t size);
CUresult vgpu_memory_track_variable(struct vgpu_job *job, struct vgpu_window span, uint64_t owner,
                                    const char *name);
void vgpu_memory_untrack(struct vgpu_session *session, struct vgpu_allocation *allocation);

/* Before and after the driver frees memory. The record is removed first, since the driver may give
 * the address to another thread at once. `end_free` restores it if `result` is an error, and
 * otherwise refunds it. */
struct vgpu_allocation vgpu_memory_take_out(struct vgpu_session *session,
                                            struct vgpu_allocation *allocation);
struct vgpu_allocation vgpu_memory_begin_free(struct vgpu_session *session, CUdeviceptr address);
CUresult vgpu_memory_end_free(struct vgpu_session *session, const struct vgpu_allocation *going,
                              CUresult result);

/* Before the driver unloads a module or library. */
void vgpu_memory_forget_variables(struct vgpu_session *session, uint64_t owner);

/* As `context_dying` and `context_destroyed` in core/hooks.h. */
void vgpu_memory_set_dying(struct vgpu_session *session, uint64_t context, bool is_dying);
void vgpu_memory_forget_context(struct vgpu_session *session, uint64_t context);

#endif
