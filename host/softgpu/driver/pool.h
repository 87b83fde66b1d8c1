/* Memory pools and stream-ordered allocation. Each allocation has pages of its own, so a pool only
 * keeps accounts. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_POOL_H
#define VGPU_SOFTGPU_DRIVER_POOL_H

#include "host/softgpu/driver/stream.h"

struct soft_usage {
    uint64_t used, used_high, reserved, reserved_high;
};

/* Both reserve more of the device if need be, up to `limit` in all: the first so as to have
 * `total`, and the second so as to use `size` more. */
CUresult soft_usage_reserve(struct soft_usage *usage, CUdevice device, uint64_t total,
                            uint64_t limit);
CUresult soft_usage_take(struct soft_usage *usage, CUdevice device, uint64_t size, uint64_t limit);
void soft_usage_trim(struct soft_usage *usage, CUdevice device, uint64_t keep);

struct soft_pool {
    CUmemoryPool handle;
    CUmemPoolProps properties;
    struct soft_usage usage;
    uint64_t threshold;
    int reuse[CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES + 1]; /* by attribute */
    unsigned access;                                                  /* as a region's */
    bool is_default, imported;
    int fd;         /* what stands for it in other processes, or -1 */
    uint64_t token; /* of that file */
    bool destroyed; /* but it lasts until its allocations are freed */
};

CUresult soft_pool_find(CUmemoryPool handle, struct soft_pool **pool);
CUresult soft_pool_current(CUdevice device, struct soft_pool **pool);
CUresult soft_pool_check_properties(const CUmemPoolProps *properties);
CUresult soft_pool_share(struct soft_pool *pool); /* sets its `fd` and `token` */
void soft_pool_give_back(CUmemoryPool handle, uint64_t size);

/* What a synchronize does: each pool lets go of what is above its threshold. */
void soft_pools_release(void);

CUresult soft_check_location(const CUmemLocation *location);
CUresult soft_apply_access(unsigned *access, const CUmemAccessDesc *changes, size_t count);

/* ordered.c. With no stream, at once. May let go of the lock, as soft_submit does. */
CUresult soft_free_in_order(struct soft_stream *stream, uint64_t address);

#endif
