#include "host/worker/core/staging.h"

#include "host/worker/core/context.h"

/* Where an upload of this size would start: none wraps around the ring's end. */
static uint64_t start_for(const struct vgpu_staging *staging, size_t size)
{
    uint64_t start = staging->head;
    uint64_t to_end = VGPU_STAGING_BYTES - start % VGPU_STAGING_BYTES;
    return size <= to_end ? start : start + to_end;
}

void vgpu_staging_reclaim(struct vgpu_context *context)
{
    struct vgpu_staging *staging = &context->staging;
    for (; staging->oldest != staging->newest; staging->oldest++) {
        size_t slot = staging->oldest % VGPU_STAGING_UPLOADS;
        if (vgpu_driver.cuEventQuery(staging->uploads[slot].done) != CUDA_SUCCESS)
            return;
        vgpu_context_recycle(context, staging->uploads[slot].done);
        staging->tail = staging->uploads[slot].end;
        staging->released += staging->uploads[slot].cost;
    }
}

void *vgpu_staging_reserve(struct vgpu_staging *staging, size_t size)
{
    uint64_t start = start_for(staging, size);
    if (!staging->bytes || start + size - staging->tail > VGPU_STAGING_BYTES ||
        staging->newest - staging->oldest == VGPU_STAGING_UPLOADS)
        return NULL;
    return staging->bytes + start % VGPU_STAGING_BYTES;
}

void vgpu_staging_commit(struct vgpu_staging *staging, size_t size, CUevent done)
{
    size_t slot = staging->newest++ % VGPU_STAGING_UPLOADS;
    staging->head = start_for(staging, size) + VGPU_STAGING_COST(size);
    staging->uploads[slot].done = done;
    staging->uploads[slot].end = staging->head;
    staging->uploads[slot].cost = VGPU_STAGING_COST(size);
}
