/* The charges for memory pools. A pool is charged all that it has reserved, since other tenants
 * can't have that. All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_POOL_CHARGE_H
#define VGPU_WORKER_QUOTA_POOL_CHARGE_H

#include "host/worker/quota/ledger.h"

struct vgpu_pool {
    LIST_ENTRY(vgpu_pool) link;
    CUmemoryPool real; /* null once it is destroyed */
    uint64_t live;     /* the bytes of its allocations, with those under way */
    unsigned users;    /* those allocations, and its handle */
    bool is_imported;
    struct vgpu_charge *charge;
};

/* Null for a pool that has no record. */
struct vgpu_pool *vgpu_pool_find(struct vgpu_session *session, CUmemoryPool real);

/* Takes over the charge. */
CUresult vgpu_pool_add(struct vgpu_session *session, CUmemoryPool real, struct vgpu_charge *charge,
                       bool is_imported);

/* Drops one user: an allocation of `size` bytes, or with zero the handle. */
void vgpu_pool_give_back(struct vgpu_session *session, struct vgpu_pool *pool, uint64_t size);

/* What the pool should be charged. If the driver fails, `bytes` returns the present charge. */
CUresult vgpu_pool_measure(const struct vgpu_pool *pool, uint64_t *bytes);
uint64_t vgpu_pool_bytes(const struct vgpu_pool *pool);

/* Has the device's pools free the memory that they are not using. */
void vgpu_pools_trim(struct vgpu_session *session, CUdevice device);

/* Refund what one pool, or every pool, has freed. They never raise a charge. */
void vgpu_pool_refresh(struct vgpu_session *session, const struct vgpu_pool *pool);
void vgpu_pools_refresh(struct vgpu_session *session);

#endif
