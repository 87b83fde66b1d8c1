#include "host/worker/memory/download.h"

#include "host/worker/core/context.h"
#include "proto/cuda.pb-c.h"

struct download {
    CUdeviceptr source;
    size_t size;
    CUstream stream;
    char *buffer;
    size_t buffer_size; /* one chunk or two */
    bool lends;         /* the transport reads a chunk after it is sent (codec/wire/channel.h) */
};

static void send_chunk(struct vgpu_job *job, const char *bytes, size_t size, bool lends)
{
    Vgpu__Cuda__VgpuDataRequest data = VGPU__CUDA__VGPU_DATA_REQUEST__INIT;
    (lends ? vgpu_job_lend : vgpu_job_send)(job, VGPU__CUDA__METHOD__METHOD_vgpuData, &data.base,
                                            bytes, size);
}

void vgpu_download_send(struct vgpu_job *job, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size; done += VGPU_CHUNK_BYTES)
        send_chunk(job, (const char *)bytes + done, VGPU_MIN(size - done, VGPU_CHUNK_BYTES), false);
}

static char *chunk_at(const struct download *download, size_t offset)
{
    return download->buffer + offset % download->buffer_size;
}

static CUresult start_copy(const struct download *download, size_t offset)
{
    return vgpu_driver.cuMemcpyDtoHAsync(chunk_at(download, offset), download->source + offset,
                                         VGPU_MIN(download->size - offset, VGPU_CHUNK_BYTES),
                                         download->stream);
}

/* A chunk's copy starts as soon as its place is free. With two places that is before the previous
 * chunk is sent, unless they are lent, since the transport is then still reading the older one. */
static CUresult copy_and_send(struct vgpu_job *job, const struct download *download)
{
    bool copies_ahead = download->buffer_size > VGPU_CHUNK_BYTES && !download->lends;
    VGPU_CUDA_TRY(start_copy(download, 0));
    for (size_t offset = 0, next; offset < download->size; offset = next) {
        next = offset + VGPU_MIN(download->size - offset, VGPU_CHUNK_BYTES);
        bool has_next = next < download->size;
        VGPU_CUDA_TRY(vgpu_driver.cuStreamSynchronize(download->stream));
        if (has_next && copies_ahead)
            VGPU_CUDA_TRY(start_copy(download, next));
        send_chunk(job, chunk_at(download, offset), next - offset, download->lends);
        if (has_next && download->lends)
            vgpu_job_reclaim(job, 1);
        if (has_next && !copies_ahead)
            VGPU_CUDA_TRY(start_copy(download, next));
    }
    return CUDA_SUCCESS;
}

static CUresult run(struct vgpu_job *job, const struct download *download)
{
    CUresult result = copy_and_send(job, download);
    if (download->lends)
        vgpu_job_reclaim(job, 0);
    return result;
}

CUresult vgpu_download(struct vgpu_job *job, CUdeviceptr source, size_t size, CUstream stream)
{
    struct download download = {source,           size, stream, (char *)job->runner->chunk,
                                VGPU_CHUNK_BYTES, false};
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    struct vgpu_context *context = vgpu_context_find(job, job->stream_context);
    /* Another thread's download may hold the bounce buffer for as long as its stream takes. */
    if (context && context->is_set_up && !context->download_buffer->is_busy) {
        context->download_buffer->is_busy = true;
        download.buffer = context->pages->downloads;
        download.buffer_size = VGPU_BOUNCE_BUFFER_BYTES;
        download.lends = size > VGPU_CHUNK_BYTES && vgpu_channel_lends(&job->session->channel);
    }
    CUresult result = VGPU_AWAY(job, run(job, &download));
    context = vgpu_context_find(job, job->stream_context);
    if (context && context->pages->downloads == download.buffer)
        context->download_buffer->is_busy = false;
    return result;
}
