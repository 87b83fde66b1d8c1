#include "host/worker/quota/pool_charge.h"

#include <stdlib.h>

#include "host/worker/process/driver.h"

struct vgpu_pool *vgpu_pool_find(struct vgpu_session *session, CUmemoryPool real)
{
    struct vgpu_pool *pool;
    LIST_FOREACH (pool, &session->ledger->pools, link) {
        if (real && pool->real == real)
            return pool;
    }
    return NULL;
}

CUresult vgpu_pool_add(struct vgpu_session *session, CUmemoryPool real, struct vgpu_charge *charge,
                       bool is_imported)
{
    struct vgpu_pool *pool = malloc(sizeof *pool);
    if (!pool) {
        vgpu_charge_drop(session, charge);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *pool =
        (struct vgpu_pool){.real = real, .users = 1, .is_imported = is_imported, .charge = charge};
    LIST_INSERT_HEAD(&session->ledger->pools, pool, link);
    return CUDA_SUCCESS;
}

void vgpu_pool_give_back(struct vgpu_session *session, struct vgpu_pool *pool, uint64_t size)
{
    pool->live -= size;
    if (--pool->users)
        return;
    LIST_REMOVE(pool, link);
    vgpu_charge_drop(session, pool->charge);
    free(pool);
}

/* One that was destroyed can't be asked, and keeps it all until its last allocation goes. */
CUresult vgpu_pool_measure(const struct vgpu_pool *pool, uint64_t *bytes)
{
    uint64_t reserved = pool->charge->bytes;
    CUresult result = CUDA_SUCCESS;
    if (pool->real)
        result = vgpu_driver.cuMemPoolGetAttribute(pool->real, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                                                   &reserved);
    *bytes = reserved > pool->live ? reserved : pool->live;
    return result;
}

uint64_t vgpu_pool_bytes(const struct vgpu_pool *pool)
{
    uint64_t bytes;
    return vgpu_pool_measure(pool, &bytes) == CUDA_SUCCESS ? bytes : pool->charge->bytes;
}

/* Only an allocation raises the charge, and it must not find that done for it. */
void vgpu_pool_refresh(struct vgpu_session *session, const struct vgpu_pool *pool)
{
    if (pool->is_imported || pool->charge->bytes <= pool->live)
        return;
    uint64_t bytes = vgpu_pool_bytes(pool);
    vgpu_charge_set(session, pool->charge, VGPU_MIN(bytes, pool->charge->bytes));
}

void vgpu_pools_refresh(struct vgpu_session *session)
{
    struct vgpu_pool *pool;
    LIST_FOREACH (pool, &session->ledger->pools, link)
        vgpu_pool_refresh(session, pool);
}

/* With the lock held, so that no other thread destroys one meanwhile. */
void vgpu_pools_trim(struct vgpu_session *session, CUdevice device)
{
    struct vgpu_pool *pool;
    LIST_FOREACH (pool, &session->ledger->pools, link) {
        if (pool->real && !pool->is_imported && pool->charge->device == device)
            vgpu_driver.cuMemPoolTrimTo(pool->real, 0);
    }
}
