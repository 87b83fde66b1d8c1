/* The map of all memory that the devices know. It has its own lock, so any thread may call these,
 * with or without the driver's. A region's memory lasts until its last reference is dropped, even
 * after it has left the map. */
#ifndef VGPU_SOFTGPU_DRIVER_REGION_H
#define VGPU_SOFTGPU_DRIVER_REGION_H

#include "host/softgpu/engine/engine.h"

enum soft_region_kind {
    SOFT_ALLOCATED, /* device memory from cuMemAlloc */
    SOFT_VARIABLE,  /* device memory of a module */
    SOFT_TEXELS,    /* device memory of an array */
    SOFT_MANAGED,
    SOFT_HEAP, /* from a kernel's malloc; only kernels may use it */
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
    bool read_only;      /* for kernels */

    /* The driver's lock guards these. */
    bool sync_memops;
    struct soft_advice
        *advice; /* for each page of managed memory; from malloc, when first needed */
};

static inline bool soft_is_host(const struct soft_region *region)
{
    return region->kind >= SOFT_PINNED;
}

/* Adds a copy of `wanted` to the map, and maps memory for it unless it is registered. Sets its
 * `base`. It holds a pattern unless `zeroed`. */
CUresult soft_region_add(struct soft_region *wanted, bool zeroed);

/* A reference to the region that holds `address`, or null. */
struct soft_region *soft_region_find(uint64_t address);
void soft_region_drop(struct soft_region *region);

/* Whether a copy, set or memory operation may use these bytes, which start in the region. */
bool soft_region_allows(const struct soft_region *region, uint64_t address, uint64_t size,
                        bool written);

/* False if no region with this base and id is in the map. */
bool soft_region_remove(uint64_t base, uint64_t id);

/* Removes a context's regions, and its access to and from peers. */
void soft_regions_forget(uint64_t context_id);

uint64_t soft_device_bytes_used(CUdevice device);

CUresult soft_set_peer_access(uint64_t context_id, uint64_t peer_id, bool enabled);
bool soft_region_is_reachable(const struct soft_region *region, uint64_t context_id);

/* For the engine. `owner` is the struct soft_owner of the kernel's context. */
bool soft_region_pin(void *owner, uint64_t address, struct soft_span *span);
void soft_region_unpin(const struct soft_span *span);

#endif
