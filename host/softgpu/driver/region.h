/* The map of all memory that the devices know. It has its own lock, so any thread may call these,
 * with or without the driver's. A region's memory lasts until its last reference is dropped, even
 * after it has left the map. */
#ifndef VGPU_SOFTGPU_DRIVER_REGION_H
#define VGPU_SOFTGPU_DRIVER_REGION_H

#include "host/softgpu/driver/residency.h"
#include "host/softgpu/engine/engine.h"

enum soft_region_kind {
    SOFT_ALLOCATED, /* device memory from cuMemAlloc */
    SOFT_VARIABLE,  /* device memory of a module */
    SOFT_TEXELS,    /* device memory of an array */
    SOFT_MANAGED,
    SOFT_HEAP,     /* from a kernel's malloc; only kernels may use it */
    SOFT_IMPORTED, /* another process's allocation */
    SOFT_POOLED,   /* from here to the host's kinds, access is granted to devices */
    SOFT_OF_GRAPH,
    SOFT_MAPPED, /* pages that virtual.c has mapped */
    SOFT_PINNED,
    SOFT_REGISTERED, /* the program's own pages */
};

struct soft_owner {
    CUcontext handle;
    uint64_t id;
    CUdevice device;
};

struct soft_region {
    atomic_uint references;
    uint64_t base, size, id;
    uint64_t padding; /* the part of `size` that was not asked for */
    enum soft_region_kind kind;
    struct soft_owner owner;
    unsigned host_flags; /* as cuMemHostGetFlags gives them */
    bool variable;       /* a module's, so the program can't free it */
    bool is_reference;   /* a variable that holds the struct soft_texels that is bound to it */
    bool deferred;       /* texels that a tile pool pays for */
    bool is_imported;    /* its pages are another process's */
    bool is_packed;      /* see packing.h */
    bool read_only;      /* for kernels */
    bool is_on_host;     /* mapped pages that are no device's */
    uint8_t cpu_access;  /* their CUmemAccess_flags; the driver's lock guards it */
    atomic_uint access;  /* the CUmemAccess_flags of each device, two bits each */
    atomic_uint holders; /* of graph memory, which stays in the map while it has any */
    atomic_bool dormant; /* graph memory that is not allocated at this point of its stream */
    struct soft_residency *residency; /* or null */
    CUmemoryPool pool;
    CUmemAllocationHandleType handle_types; /* that its pool or physical memory allows */
    void *physical;                         /* the handle of what is mapped */

    /* The driver's lock guards these. */
    uint64_t graph_id;                /* of the graph that allocates it */
    bool freed;                       /* as calls see it; the stream may not have got there yet */
    bool freed_inside, freed_outside; /* by a node of that graph, or of another */
    bool sync_memops;
    atomic_bool exported; /* and then it owns `fd`; streams read this too */
    int fd;
    struct soft_advice
        *advice; /* for each page of managed memory; from malloc, when first needed */
    void *saved; /* its bytes, during a checkpoint */
    struct soft_region *next_refused; /* only while `soft_region_add` looks for addresses */
};

static inline bool soft_is_host(const struct soft_region *region)
{
    return region->kind >= SOFT_PINNED;
}

static inline unsigned soft_access_of(unsigned access, CUdevice device)
{
    return access >> 2 * device & CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

static inline unsigned soft_access_with(unsigned access, CUdevice device, unsigned flags)
{
    return (access & ~((unsigned)CU_MEM_ACCESS_FLAGS_PROT_READWRITE << 2 * device)) |
           flags << 2 * device;
}

/* Adds a copy of `wanted` to the map, and maps memory for it unless it is registered or mapped.
 * Sets its `base`. It holds a pattern unless `zeroed`. */
CUresult soft_region_add(struct soft_region *wanted, bool zeroed);

/* A reference to the region that holds `address`, or null. */
struct soft_region *soft_region_find(uint64_t address);
void soft_region_drop(struct soft_region *region);

static inline void soft_region_leave(struct soft_region **region)
{
    soft_region_drop(*region);
}

/* Declares `region`, as soft_region_find gives it, and drops it when the function returns. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a declaration */
#define SOFT_WITH_REGION(region, address)                                                          \
    __attribute__((cleanup(soft_region_leave))) struct soft_region *region =                       \
        soft_region_find(address)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Whether a copy, set or memory operation may use these bytes, which start in the region. */
bool soft_region_allows(const struct soft_region *region, uint64_t address, uint64_t size,
                        bool written);

/* False if no region with this base and id is in the map. */
bool soft_region_remove(uint64_t base, uint64_t id);

/* Removes a context's regions, and its access to and from peers. */
void soft_regions_forget(uint64_t context_id);

/* False if any is managed, or shared with another process. */
bool soft_regions_are_private(void);

/* Around a checkpoint: device memory moves elsewhere in RAM, and its addresses fault. What
 * cuMemMap has mapped stays where it is. */
void soft_regions_save(void);
void soft_regions_restore(void);

void soft_regions_set_access(CUmemoryPool pool, unsigned access);

CUresult soft_set_peer_access(uint64_t context_id, uint64_t peer_id, bool enabled);
bool soft_region_is_reachable(const struct soft_region *region, const struct soft_owner *user);

/* For the engine. `owner` is the struct soft_owner of the kernel's context. */
bool soft_region_pin(void *owner, uint64_t address, struct soft_span *span);
void soft_region_unpin(const struct soft_span *span);

/* Around a copy or a set. A kernel may read a word of managed memory meanwhile, or update its other
 * bytes atomically, which ThreadSanitizer would mind. Accepts null. */
void soft_ignore_races(const struct soft_region *region, bool begins);

#endif
