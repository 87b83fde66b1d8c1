#include "host/worker/inflow.h"

#include "host/worker/context.h"
#include "host/worker/memory.h"
#include "proto/worker_bodies.h"

CUresult vgpu_inflow_prepare(struct vgpu_job *job)
{
    CUstream stream;
    return vgpu_own_stream_find(job, job->stream_context, &stream);
}

/* It lets go of the lock, and so finds the context again. */
static CUresult await_copy(struct vgpu_job *job, uint64_t id, struct vgpu_context **context)
{
    VGPU_CUDA_TRY(vgpu_context_enter(job, id, context));
    struct vgpu_relay *relay = &(*context)->uploads;
    CUstream stream = relay->stream;
    if (!relay->is_busy)
        return CUDA_SUCCESS;
    relay->is_busy = false;
    VGPU_CUDA_TRY(VGPU_UNLOCKED(job, vgpu_driver.cuStreamSynchronize(stream)));
    return vgpu_context_enter(job, id, context);
}

/* The program's stream has drained, and its thread is still inside the copy, so this need not be in
 * that stream. In one of the worker's own, other threads' kernels don't hold up the queue's holder.
 */
static CUresult begin_copy(struct vgpu_job *job, struct vgpu_chunk chunk)
{
    struct vgpu_context *context;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(await_copy(job, chunk.context, &context));
    context->uploads.is_busy = true;
    context->uploads.copied = chunk.bytes;
    context->uploads.stream = context->own_streams.all[context->own_streams.latest];
    return vgpu_driver.cuMemcpyHtoDAsync(chunk.target, chunk.bytes, chunk.size,
                                         context->uploads.stream);
}

/* `later` says how many have been fetched since. Its own call is over, so a failure is kept. */
static void land(struct vgpu_job *job, unsigned later)
{
    struct vgpu_chunk chunk = job->session->arriving;
    if (!chunk.bytes)
        return;
    job->session->arriving.bytes = NULL;
    vgpu_job_collect(job, later);
    struct vgpu_failure failure = {begin_copy(job, chunk), "vgpuUploadMore", chunk.lane,
                                   .context = chunk.context};
    if (failure.error != CUDA_SUCCESS && !vgpu_failures_add(&job->session->failures, failure))
        vgpu_session_end(VGPU_NO_MEMORY);
}

void vgpu_inflow_settle(struct vgpu_job *job)
{
    land(job, 0);
}

CUresult vgpu_serve_vgpuUploadMore(struct vgpu_job *job, CUdeviceptr target, CUstream stream,
                                   int last)
{
    (void)stream;
    struct vgpu_context *context;
    struct vgpu_chunk chunk = {NULL, job->frame->bulk_size, target, job->stream_context,
                               job->lane->number};
    VGPU_CUDA_TRY(vgpu_context_enter(job, chunk.context, &context));
    if (!vgpu_owns(job, target, chunk.size))
        return job->coder.error;
    struct vgpu_relay *relay = &context->uploads;
    if (!relay->chunks || chunk.size > VGPU_CHUNK_BYTES)
        return relay->chunks ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OUT_OF_MEMORY;
    chunk.bytes = relay->chunks + (size_t)(relay->turn++ % 2) * VGPU_CHUNK_BYTES;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (relay->copied == chunk.bytes)
        VGPU_CUDA_TRY(await_copy(job, chunk.context, &context));
    bool is_arriving = vgpu_job_fetch_bulk(job, chunk.bytes);
    bool is_waited = job->frame->flags & VGPU_FRAME_WAITED;
    land(job, is_arriving);
    /* A call that began earlier would not settle it before it frees the relay, or the target. */
    if (is_arriving && !last && !is_waited && !job->session->freer_count) {
        job->session->arriving = chunk;
        return CUDA_SUCCESS;
    }
    if (is_arriving)
        vgpu_job_collect(job, 0);
    VGPU_CUDA_TRY(begin_copy(job, chunk));
    if (!last)
        return CUDA_SUCCESS;
    VGPU_CUDA_TRY(vgpu_context_enter(job, chunk.context, &context));
    CUstream own = context->uploads.stream;
    unsigned turn = context->uploads.turn;
    context->uploads.is_busy = is_waited; /* another upload may come before that has waited */
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuStreamSynchronize(own)));
    /* By the next upload, that stream's queue may be held. */
    VGPU_CUDA_TRY(vgpu_context_enter(job, chunk.context, &context));
    context->uploads.is_busy &= context->uploads.turn != turn;
    return CUDA_SUCCESS;
}
