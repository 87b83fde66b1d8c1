#include "host/worker/memory/upload.h"

#include <sched.h>

#include "codec/base/clock.h"
#include "host/worker/core/context.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/piece.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

/* How long a chunk may keep the queue from the program's other threads. One of them may have taken
 * the stream's hardware queue, and need to make a call to let it go. */
#define PATIENCE (250 * VGPU_MILLISECOND)
#define SPIN (2 * VGPU_MILLISECOND)

CUresult vgpu_upload_prepare(struct vgpu_job *job)
{
    CUstream stream;
    job->lane->dropped_from = 0; /* an upload that failed may never have reached its end */
    return vgpu_own_stream_find(job, job->stream_context, &stream);
}

static CUresult poll_stream(CUstream stream)
{
    int64_t began = vgpu_now();
    for (;;) {
        int64_t waited = vgpu_now() - began;
        CUresult state = vgpu_driver.cuStreamQuery(stream);
        if (state != CUDA_ERROR_NOT_READY || waited > PATIENCE)
            return state;
        if (waited < SPIN)
            sched_yield();
        else
            nanosleep(&(struct timespec){.tv_nsec = SPIN / 10}, NULL);
    }
}

/* It releases the lock, and so finds the context again. `wait` may give up. */
static CUresult await_copy(struct vgpu_job *job, uint64_t id, CUresult (*wait)(CUstream),
                           struct vgpu_context **context)
{
    VGPU_CUDA_TRY(vgpu_context_enter(job, id, context));
    CUstream stream = (*context)->upload_buffer->stream;
    if (!(*context)->upload_buffer->is_busy)
        return CUDA_SUCCESS;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    CUresult result = VGPU_UNLOCKED(job, wait(stream));
    VGPU_CUDA_TRY(vgpu_context_enter(job, id, context));
    (*context)->upload_buffer->is_busy = result == CUDA_ERROR_NOT_READY;
    return result;
}

/* The program's stream has drained, and its thread is still inside the copy, so this need not be in
 * that stream. In one of the worker's own, other threads' kernels don't hold up
 * the queue's holder. */
static CUresult start_copy(struct vgpu_job *job, struct vgpu_context *context,
                           struct vgpu_chunk chunk)
{
    struct vgpu_upload_buffer *bounce = context->upload_buffer;
    bounce->is_busy = true;
    bounce->copies++;
    bounce->copied = chunk.bytes;
    bounce->stream = context->own_streams.all[context->own_streams.latest];
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    return vgpu_driver.cuMemcpyHtoDAsync(chunk.target, chunk.bytes, chunk.size, bounce->stream);
}

static CUresult drop(struct vgpu_lane *lane, CUdeviceptr target)
{
    if (!lane->dropped_from || target < lane->dropped_from)
        lane->dropped_from = target;
    return CUDA_SUCCESS;
}

static CUresult begin_copy(struct vgpu_job *job, struct vgpu_chunk chunk)
{
    struct vgpu_context *context;
    struct vgpu_lane *lane = job->session->queue.lanes[chunk.lane];
    CUresult state = CUDA_ERROR_NOT_READY;
    if (chunk.is_early)
        state = await_copy(job, chunk.context, vgpu_driver.cuStreamSynchronize, &context);
    else if (!lane->dropped_from)
        state = await_copy(job, chunk.context, poll_stream, &context);
    if (state == CUDA_ERROR_NOT_READY)
        return drop(lane, chunk.target);
    return state ? state : start_copy(job, context, chunk);
}

/* The chunk's own call is over. */
static void keep_failure(struct vgpu_job *job, struct vgpu_chunk chunk, CUresult result)
{
    const char *method = chunk.is_early ? "vgpuUploadEarly" : "vgpuUploadMore";
    vgpu_session_defer_error(
        job->session, (struct vgpu_failure){result, method, chunk.lane, .context = chunk.context});
}

/* `later` says how many have been fetched since. */
static void start_arrived(struct vgpu_job *job, unsigned later)
{
    struct vgpu_chunk chunk = job->session->uploads->arriving;
    if (!chunk.bytes)
        return;
    job->session->uploads->arriving.bytes = NULL;
    vgpu_job_collect(job, later);
    keep_failure(job, chunk, begin_copy(job, chunk));
}

void vgpu_upload_finish_chunk(struct vgpu_job *job)
{
    struct vgpu_chunk early = job->session->uploads->unfinished;
    uint16_t method = job->frame->method;
    if (early.bytes ? method == VGPU__CUDA__METHOD__METHOD_vgpuUploadEarly &&
                          job->lane->number == early.lane
                    : method == VGPU__CUDA__METHOD__METHOD_vgpuUploadMore)
        return;
    start_arrived(job, 0);
    job->session->uploads->unfinished.bytes = NULL;
    struct vgpu_context *context;
    if (early.bytes)
        keep_failure(job, early,
                     await_copy(job, early.context, vgpu_driver.cuStreamSynchronize, &context));
}

/* Finds the chunk of the bounce buffer for the frame's bytes, once the device has done with it. */
static CUresult make_room(struct vgpu_job *job, CUdeviceptr target, CUresult (*wait)(CUstream),
                          struct vgpu_chunk *chunk)
{
    struct vgpu_context *context;
    *chunk = (struct vgpu_chunk){.size = vgpu_chunk_size(job, target),
                                 .target = target,
                                 .context = job->stream_context,
                                 .lane = job->lane->number};
    VGPU_CUDA_TRY(vgpu_context_enter(job, chunk->context, &context));
    if (!vgpu_owns(job, target, chunk->size))
        return job->coder.error;
    struct vgpu_upload_buffer *bounce = context->upload_buffer;
    if (!context->is_set_up || !chunk->size || chunk->size > VGPU_CHUNK_BYTES)
        return context->is_set_up ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OUT_OF_MEMORY;
    chunk->bytes = context->pages->uploads + (size_t)(bounce->next_chunk++ % 2) * VGPU_CHUNK_BYTES;
    return bounce->copied == chunk->bytes ? await_copy(job, chunk->context, wait, &context)
                                          : CUDA_SUCCESS;
}

/* With `may_return_first`, the chunk may still be arriving when this returns. */
static CUresult receive(struct vgpu_job *job, struct vgpu_chunk chunk, bool may_return_first)
{
    bool is_arriving = vgpu_chunk_fetch(job, chunk.target, chunk.bytes);
    start_arrived(job, is_arriving);
    /* A call that began earlier would not finish it before it frees the bounce buffer, or the
     * target. */
    if (is_arriving && may_return_first && !vgpu_job_is_waited(job) &&
        !job->session->freeing_calls) {
        job->session->uploads->arriving = chunk;
        return CUDA_SUCCESS;
    }
    if (is_arriving)
        vgpu_job_collect(job, 0);
    return begin_copy(job, chunk);
}

CUresult vgpu_serve_vgpuUploadMore(struct vgpu_job *job, CUdeviceptr target, CUstream stream)
{
    (void)stream;
    struct vgpu_chunk chunk;
    CUresult state = job->lane->dropped_from ? CUDA_ERROR_NOT_READY
                                             : make_room(job, target, poll_stream, &chunk);
    if (state == CUDA_SUCCESS)
        return receive(job, chunk, true);
    start_arrived(job, 0);
    return state == CUDA_ERROR_NOT_READY ? drop(job->lane, target) : state;
}

CUresult vgpu_serve_vgpuUploadEnd(struct vgpu_job *job, CUstream stream, CUdeviceptr *resume)
{
    (void)stream;
    struct vgpu_context *context;
    if (!resume)
        return CUDA_ERROR_INVALID_VALUE;
    *resume = job->lane->dropped_from;
    job->lane->dropped_from = 0;
    VGPU_CUDA_TRY(vgpu_context_enter(job, job->stream_context, &context));
    struct vgpu_upload_buffer bounce = *context->upload_buffer;
    if (!bounce.is_busy)
        return CUDA_SUCCESS;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuStreamSynchronize(bounce.stream)));
    /* By the next upload, that stream's queue may be held. */
    VGPU_CUDA_TRY(vgpu_context_enter(job, job->stream_context, &context));
    context->upload_buffer->is_busy &= context->upload_buffer->copies != bounce.copies;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuUploadEarly(struct vgpu_job *job, CUdeviceptr target, CUstream stream,
                                    int hasMore)
{
    (void)stream;
    struct vgpu_context *context;
    struct vgpu_chunk chunk;
    CUresult state = make_room(job, target, vgpu_driver.cuStreamSynchronize, &chunk);
    if (state != CUDA_SUCCESS) {
        start_arrived(job, 0);
        return state;
    }
    chunk.is_early = true;
    bool goes_on = hasMore && !vgpu_job_is_waited(job);
    job->session->uploads->unfinished = goes_on ? chunk : (struct vgpu_chunk){0};
    VGPU_CUDA_TRY(receive(job, chunk, goes_on));
    return goes_on ? CUDA_SUCCESS
                   : await_copy(job, chunk.context, vgpu_driver.cuStreamSynchronize, &context);
}
