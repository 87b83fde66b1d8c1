/* Copies to and from the client's pageable memory, whose bytes cross the channel in chunks. */
#include "host/worker/core/context.h"
#include "host/worker/core/handles.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/upload.h"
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

static CUresult copy_and_record(CUdeviceptr target, const void *bytes, size_t size, CUstream stream,
                                CUevent done)
{
    VGPU_CUDA_TRY(vgpu_driver.cuMemcpyHtoDAsync(target, bytes, size, stream));
    return vgpu_driver.cuEventRecord(done, stream);
}

/* The job is posted, so it keeps the queue, and with it the ring's room. */
static CUresult upload_staged(struct vgpu_job *job, struct vgpu_context *context,
                              CUdeviceptr target, void *room, CUstream stream)
{
    size_t size = job->frame->bulk_size;
    CUevent done = NULL;
    vgpu_job_read_bulk(job, room);
    CUresult result = vgpu_context_take_event(context, &done);
    if (result == CUDA_SUCCESS)
        result = VGPU_AWAY(job, copy_and_record(target, room, size, stream, done));
    VGPU_CUDA_TRY(vgpu_context_enter(job, job->stream_context, &context));
    if (result == CUDA_SUCCESS) {
        vgpu_staging_commit(&context->staging, size, done);
        return result;
    }
    if (done)
        vgpu_context_recycle(context, done);
    context->staging.released += VGPU_STAGING_COST(size);
    return result;
}

CUresult vgpu_serve_vgpuUpload(struct vgpu_job *job, CUdeviceptr target, size_t size,
                               CUstream stream, int settle, int staged)
{
    size_t here = job->frame->bulk_size;
    if (here > size || here > VGPU_CHUNK_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, job->stream_context, &context));
    bool uses_ring = staged && !(job->frame->flags & VGPU_FRAME_WAITED);
    void *room = uses_ring ? vgpu_staging_reserve(&context->staging, here) : NULL;
    if (room)
        return upload_staged(job, context, target, room, stream);
    if (staged)
        context->staging.released += VGPU_STAGING_COST(here);
    VGPU_CUDA_TRY(upload_chunk(job, target, stream, settle));
    return size > here ? vgpu_upload_prepare(job) : CUDA_SUCCESS;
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

/* With a second chunk, each copy runs while the one before it is sent. */
static CUresult send_chunks(struct vgpu_job *job, CUdeviceptr source, size_t size, CUstream stream,
                            char *first, char *second)
{
    Vgpu__Cuda__VgpuDataRequest data = VGPU__CUDA__VGPU_DATA_REQUEST__INIT;
    size_t step = VGPU_MIN(size, VGPU_CHUNK_BYTES);
    VGPU_CUDA_TRY(vgpu_driver.cuMemcpyDtoHAsync(first, source, step, stream));
    for (size_t done = step; step; done += step) {
        VGPU_CUDA_TRY(vgpu_driver.cuStreamSynchronize(stream));
        char *ready = first;
        size_t ready_size = step;
        first = second;
        second = ready;
        step = VGPU_MIN(size - done, VGPU_CHUNK_BYTES);
        if (step && first != ready)
            VGPU_CUDA_TRY(vgpu_driver.cuMemcpyDtoHAsync(first, source + done, step, stream));
        vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuData, &data.base, ready, ready_size);
        if (step && first == ready)
            VGPU_CUDA_TRY(vgpu_driver.cuMemcpyDtoHAsync(first, source + done, step, stream));
    }
    return CUDA_SUCCESS;
}

/* Each chunk is announced before the one ahead of it has left, and is filled again once it has. */
static CUresult lend_chunks(struct vgpu_job *job, CUdeviceptr source, size_t size, CUstream stream,
                            char *chunks)
{
    Vgpu__Cuda__VgpuDataRequest data = VGPU__CUDA__VGPU_DATA_REQUEST__INIT;
    CUresult result = CUDA_SUCCESS;
    for (size_t done = 0; done < size && result == CUDA_SUCCESS; done += VGPU_CHUNK_BYTES) {
        char *chunk = chunks + done % VGPU_BOUNCE_BUFFER_BYTES;
        size_t step = VGPU_MIN(size - done, VGPU_CHUNK_BYTES);
        vgpu_job_reclaim(job, VGPU_BOUNCE_BUFFER_BYTES / VGPU_CHUNK_BYTES - 1);
        result = vgpu_driver.cuMemcpyDtoHAsync(chunk, source + done, step, stream);
        if (result == CUDA_SUCCESS &&
            (result = vgpu_driver.cuStreamSynchronize(stream)) == CUDA_SUCCESS)
            vgpu_job_lend(job, VGPU__CUDA__METHOD__METHOD_vgpuData, &data.base, chunk, step);
    }
    vgpu_job_reclaim(job, 0);
    return result;
}

CUresult vgpu_serve_vgpuDownload(struct vgpu_job *job, CUdeviceptr source, size_t size,
                                 CUstream stream)
{
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    const struct vgpu_handle *handle = vgpu_handle_find(job, job->stream_context);
    struct vgpu_bounce_buffer *bounce =
        handle && handle->context ? &handle->context->downloads : NULL;
    /* Another thread's download may hold the bounce buffer for as long as its stream takes. */
    if (!bounce || !bounce->chunks || bounce->is_busy) {
        char *chunk = (char *)job->runner->chunk;
        return VGPU_AWAY(job, send_chunks(job, source, size, stream, chunk, chunk));
    }
    char *chunks = bounce->chunks;
    bounce->is_busy = true;
    bool lends = size > VGPU_CHUNK_BYTES && vgpu_channel_lends(&job->session->channel);
    CUresult result = VGPU_AWAY(
        job, lends ? lend_chunks(job, source, size, stream, chunks)
                   : send_chunks(job, source, size, stream, chunks, chunks + VGPU_CHUNK_BYTES));
    handle = vgpu_handle_find(job, job->stream_context);
    if (handle && handle->context && handle->context->downloads.chunks == chunks)
        handle->context->downloads.is_busy = false;
    return result;
}
