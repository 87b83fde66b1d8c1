/* Pools. One is charged all that it has reserved, since that is what others can't have. All of this
 * needs the session's lock. */
#ifndef VGPU_WORKER_API_POOL_H
#define VGPU_WORKER_API_POOL_H

#include "host/worker/core/job.h"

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

/* One of its allocations has been freed. */
void vgpu_pool_give_back(struct vgpu_session *session, struct vgpu_pool *pool, uint64_t size);

/* Has the device's pools let go of what they keep. */
void vgpu_pools_trim(struct vgpu_session *session, CUdevice device);

/* Refunds what the pools have let go of. */
void vgpu_pools_settle(struct vgpu_session *session);

#endif
