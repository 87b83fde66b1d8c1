/* Copies to and from the client's pageable memory, whose bytes cross the channel in chunks. */
#include "host/worker/memory/download.h"
#include "host/worker/memory/piece.h"
#include "host/worker/memory/staging.h"
#include "host/worker/memory/upload.h"
#include "proto/worker_bodies.h"

/* From pageable memory, which the driver has taken by the time that it returns. */
static CUresult upload_chunk(struct vgpu_job *job, CUdeviceptr target, CUstream stream, bool waits)
{
    size_t size = vgpu_chunk_size(job, target);
    vgpu_chunk_read(job, target, job->runner->chunk);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuMemcpyHtoDAsync(target, job->runner->chunk, size, stream)));
    return waits ? VGPU_AWAY(job, vgpu_driver.cuStreamSynchronize(stream)) : CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuUpload(struct vgpu_job *job, CUdeviceptr target, size_t size,
                               CUstream stream, int synchronizes, int staged)
{
    size_t here = vgpu_chunk_size(job, target);
    if (!here || here > size || here > VGPU_CHUNK_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, job->stream_context, &context));
    bool uses_ring = staged && !vgpu_job_is_waited(job);
    void *room = uses_ring ? vgpu_staging_reserve(job, context, here) : NULL;
    if (room)
        return vgpu_staging_upload(job, room, target, stream);
    if (staged)
        vgpu_staging_skip(context, here);
    VGPU_CUDA_TRY(upload_chunk(job, target, stream, synchronizes));
    return size > here ? vgpu_upload_prepare(job) : CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuStagingRoom(struct vgpu_job *job, CUstream stream, uint64_t wanted,
                                    uint64_t *released, uint64_t *releasedChunks,
                                    uint64_t *capacity)
{
    (void)stream;
    struct vgpu_context *context;
    if (!released || !releasedChunks || !capacity)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    vgpu_staging_grow(job, wanted);
    VGPU_CUDA_TRY(vgpu_context_enter(job, job->stream_context, &context));
    *released = vgpu_staging_reclaim(job, context);
    *releasedChunks = vgpu_staging_released_chunks(context->staging);
    *capacity = vgpu_staging_capacity(context->staging);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuDownload(struct vgpu_job *job, CUdeviceptr source, size_t size,
                                 CUstream stream)
{
    return vgpu_download(job, source, size, stream);
}
