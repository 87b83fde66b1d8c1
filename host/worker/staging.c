#include "host/worker/staging.h"

#include "host/worker/context.h"

enum {
    ALIGNMENT = 64
};

/* Where an upload of this size would start: none wraps around the ring's end. */
static uint64_t start_for(const struct vgpu_staging *staging, size_t size)
{
    uint64_t start = (staging->head + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    uint64_t to_end = VGPU_STAGING_BYTES - start % VGPU_STAGING_BYTES;
    return size <= to_end ? start : start + to_end;
}

static bool retire_oldest(struct vgpu_context *context)
{
    struct vgpu_staging *staging = &context->staging;
    size_t slot = staging->oldest % VGPU_STAGING_UPLOADS;
    if (staging->oldest == staging->newest ||
        vgpu_driver.cuEventQuery(staging->uploads[slot].done) != CUDA_SUCCESS)
        return false;
    vgpu_context_recycle(context, staging->uploads[slot].done);
    staging->tail = staging->uploads[slot].end;
    staging->oldest++;
    return true;
}

void *vgpu_staging_reserve(struct vgpu_context *context, size_t size)
{
    struct vgpu_staging *staging = &context->staging;
    if (!staging->bytes &&
        vgpu_driver.cuMemHostAlloc((void **)&staging->bytes, VGPU_STAGING_BYTES, 0) != CUDA_SUCCESS)
        return NULL;
    uint64_t start = start_for(staging, size);
    while (start + size - staging->tail > VGPU_STAGING_BYTES ||
           staging->newest - staging->oldest == VGPU_STAGING_UPLOADS) {
        if (!retire_oldest(context))
            return NULL;
    }
    return staging->bytes + start % VGPU_STAGING_BYTES;
}

CUresult vgpu_staging_commit(struct vgpu_context *context, size_t size, CUstream stream)
{
    struct vgpu_staging *staging = &context->staging;
    size_t slot = staging->newest % VGPU_STAGING_UPLOADS;
    staging->head = start_for(staging, size) + size;
    VGPU_CUDA_TRY(vgpu_context_take_event(context, &staging->uploads[slot].done));
    VGPU_CUDA_TRY(vgpu_driver.cuEventRecord(staging->uploads[slot].done, stream));
    staging->uploads[slot].end = staging->head;
    staging->newest++;
    return CUDA_SUCCESS;
}
