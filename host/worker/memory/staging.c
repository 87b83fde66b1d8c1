#include "host/worker/memory/staging.h"

#include <stdlib.h>

#include "host/worker/core/completion.h"

enum {
    UPLOAD_MAX = VGPU_STAGING_CAPACITY / VGPU_STAGING_UNIT
};

/* Positions only grow, and are used modulo the sizes. */
struct vgpu_staging {
    uint64_t head, tail;
    uint64_t newest, oldest;
    uint64_t released; /* see vgpuStagingRoom */
    struct staged_upload {
        struct vgpu_marker *done;
        uint64_t end, cost;
    } uploads[UPLOAD_MAX];
};

struct vgpu_staging *vgpu_staging_create(void)
{
    return calloc(1, sizeof(struct vgpu_staging));
}

void vgpu_staging_destroy(struct vgpu_staging *staging)
{
    for (; staging && staging->oldest != staging->newest; staging->oldest++)
        vgpu_marker_destroy(staging->uploads[staging->oldest % UPLOAD_MAX].done);
    free(staging);
}

/* Where an upload of this size would start: none wraps around the ring's end. */
static uint64_t start_for(const struct vgpu_staging *staging, size_t size)
{
    uint64_t start = staging->head;
    uint64_t to_end = VGPU_STAGING_BYTES - start % VGPU_STAGING_BYTES;
    return size <= to_end ? start : start + to_end;
}

void *vgpu_staging_reserve(struct vgpu_context *context, size_t size)
{
    const struct vgpu_staging *staging = context->staging;
    uint64_t start = start_for(staging, size);
    if (!context->is_set_up || start + size - staging->tail > VGPU_STAGING_BYTES ||
        staging->newest - staging->oldest == UPLOAD_MAX)
        return NULL;
    return context->pages->staging + start % VGPU_STAGING_BYTES;
}

void vgpu_staging_skip(struct vgpu_context *context, size_t size)
{
    context->staging->released += VGPU_STAGING_COST(size);
}

/* Keeps the room until the marker, which this takes over, is reached. */
static void commit(struct vgpu_staging *staging, size_t size, struct vgpu_marker *done)
{
    staging->head = start_for(staging, size) + VGPU_STAGING_COST(size);
    staging->uploads[staging->newest++ % UPLOAD_MAX] =
        (struct staged_upload){done, staging->head, VGPU_STAGING_COST(size)};
}

static CUresult copy_and_record(CUdeviceptr target, const void *bytes, size_t size, CUstream stream,
                                CUevent done)
{
    VGPU_CUDA_TRY(vgpu_driver.cuMemcpyHtoDAsync(target, bytes, size, stream));
    return vgpu_driver.cuEventRecord(done, stream);
}

CUresult vgpu_staging_upload(struct vgpu_job *job, void *room, CUdeviceptr target, CUstream stream)
{
    size_t size = job->frame->bulk_size;
    struct vgpu_marker *done = NULL;
    vgpu_job_read_bulk(job, room);
    CUresult result = vgpu_marker_create(job, job->stream_context, &done);
    if (result == CUDA_SUCCESS)
        result =
            VGPU_AWAY(job, copy_and_record(target, room, size, stream, vgpu_marker_event(done)));
    struct vgpu_context *context;
    CUresult entered = vgpu_context_enter(job, job->stream_context, &context);
    if (entered == CUDA_SUCCESS && result == CUDA_SUCCESS) {
        commit(context->staging, size, done);
        return CUDA_SUCCESS;
    }
    vgpu_marker_destroy(done);
    VGPU_CUDA_TRY(entered);
    vgpu_staging_skip(context, size);
    return result;
}

uint64_t vgpu_staging_reclaim(struct vgpu_job *job, struct vgpu_context *context)
{
    struct vgpu_staging *staging = context->staging;
    for (; staging->oldest != staging->newest; staging->oldest++) {
        const struct staged_upload *upload = &staging->uploads[staging->oldest % UPLOAD_MAX];
        if (vgpu_marker_query(job, upload->done) != VGPU_MARKER_REACHED)
            break;
        vgpu_marker_destroy(upload->done);
        staging->tail = upload->end;
        staging->released += upload->cost;
    }
    return staging->released;
}
