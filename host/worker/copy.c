/* Copies to and from the client's pageable memory, whose bytes cross the channel in chunks. */
#include "host/worker/context.h"
#include "host/worker/memory.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

/* From pageable memory, which the driver has taken by the time that it returns. */
static CUresult upload_chunk(struct vgpu_job *job, CUdeviceptr target, CUstream stream, bool waits)
{
    size_t size = job->frame->bulk_size;
    if (size > VGPU_CHUNK_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_read_bulk(job, job->runner->chunk);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuMemcpyHtoDAsync(target, job->runner->chunk, size, stream)));
    return waits ? VGPU_AWAY(job, vgpu_driver.cuStreamSynchronize(stream)) : CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuUpload(struct vgpu_job *job, CUdeviceptr target, size_t size,
                               CUstream stream, int settle, int staged)
{
    size_t here = job->frame->bulk_size;
    if (here > size || here > VGPU_CHUNK_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, job->stream_context, &context));
    /* A caller that waits may be one that the driver blocks, and the ring needs the lock held. */
    bool uses_ring = staged && !(job->frame->flags & VGPU_FRAME_WAITED);
    void *room = uses_ring ? vgpu_staging_reserve(&context->staging, here) : NULL;
    CUresult result = CUDA_SUCCESS;
    if (room) {
        vgpu_job_read_bulk(job, room);
        result = vgpu_driver.cuMemcpyHtoDAsync(target, room, here, stream);
        if (result == CUDA_SUCCESS)
            result = vgpu_staging_commit(context, here, stream);
    }
    if (staged && (!room || result != CUDA_SUCCESS))
        context->staging.released += VGPU_STAGING_COST(here);
    return room ? result : upload_chunk(job, target, stream, settle);
}

CUresult vgpu_serve_vgpuStagingRoom(struct vgpu_job *job, CUstream stream, uint64_t *released)
{
    (void)stream;
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, job->stream_context, &context));
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    vgpu_staging_reclaim(context);
    if (released)
        *released = context->staging.released;
    return CUDA_SUCCESS;
}

/* The program's stream has drained, and its thread is still inside the copy, so the rest need not
 * be in that stream. In one of the worker's own, no kernel can hold up the queue's holder. */
CUresult vgpu_serve_vgpuUploadMore(struct vgpu_job *job, CUdeviceptr target, CUstream stream,
                                   int last)
{
    (void)stream;
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, job->stream_context, &context));
    if (!vgpu_owns(job, target, job->frame->bulk_size))
        return job->coder.error;
    if (!context->copy_stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return upload_chunk(job, target, context->copy_stream, last);
}

static CUresult download(struct vgpu_job *job, CUdeviceptr source, size_t size, CUstream stream)
{
    Vgpu__Cuda__VgpuDataRequest data = VGPU__CUDA__VGPU_DATA_REQUEST__INIT;
    void *chunk = job->runner->chunk;
    for (size_t done = 0, step; done < size; done += step) {
        step = VGPU_MIN(size - done, VGPU_CHUNK_BYTES);
        VGPU_CUDA_TRY(vgpu_driver.cuMemcpyDtoHAsync(chunk, source + done, step, stream));
        VGPU_CUDA_TRY(vgpu_driver.cuStreamSynchronize(stream));
        vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuData, &data.base, chunk, step);
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuDownload(struct vgpu_job *job, CUdeviceptr source, size_t size,
                                 CUstream stream)
{
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    return VGPU_AWAY(job, download(job, source, size, stream));
}
