#include "host/worker/core/lane_stream.h"

#include <stdlib.h>

#include "host/worker/core/context.h"
#include "proto/cuda_enums.h"
#include "proto/worker_bodies.h"

CUstream vgpu_stream_of_lane(struct vgpu_job *job)
{
    struct vgpu_context *context;
    CUresult result = vgpu_context_enter(job, job->context, &context);
    vgpu_coder_fail(&job->coder, result);
    if (result != CUDA_SUCCESS)
        return NULL;
    struct vgpu_lane_stream *stream = &context->lane_streams[job->lane->number];
    if (!stream->real) {
        vgpu_coder_fail(&job->coder, vgpu_driver.cuStreamCreate(&stream->real, CU_STREAM_DEFAULT));
        stream->number = ++job->session->contexts.lane_stream_count; /* far below any id */
    }
    job->stream = stream->number;
    return stream->real;
}

CUresult vgpu_serve_vgpuLaneSetContext(struct vgpu_job *job, uint64_t id)
{
    job->lane->context = id;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuLaneSetCaptureMode(struct vgpu_job *job, CUstreamCaptureMode mode)
{
    if (!VGPU_IN_ENUM(CUstreamCaptureMode, mode))
        return CUDA_ERROR_INVALID_VALUE;
    job->lane->capture_mode = mode;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuBarrier(struct vgpu_job *job)
{
    (void)job;
    return CUDA_SUCCESS;
}

/* False if the lane has none left. May release the lock. */
static bool destroy_one_stream(struct vgpu_job *job)
{
    uint32_t lane = job->lane->number;
    struct vgpu_context *context = LIST_FIRST(&job->session->contexts.active);
    while (context && !context->lane_streams[lane].real)
        context = LIST_NEXT(context, link);
    if (!context)
        return false;
    uint64_t id = context->id;
    job->session->hooks->lane_stream_ending(job, id, context->lane_streams[lane].real);
    if (!(context = vgpu_context_find(job, id)))
        return true;
    CUstream real = context->lane_streams[lane].real;
    context->lane_streams[lane].real = NULL;
    if (real && vgpu_context_enter(job, id, &context) == CUDA_SUCCESS)
        vgpu_driver.cuStreamDestroy(real);
    return true;
}

CUresult vgpu_serve_vgpuLaneClose(struct vgpu_job *job)
{
    struct vgpu_lane *lane = job->lane;
    /* While the driver is locked they are idle, so the lane's next thread can have them. */
    while (!job->session->is_driver_locked && destroy_one_stream(job))
        continue;
    vgpu_failures_close_lane(&job->session->failures, lane->number);
    lane->context = 0;
    lane->capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    free(lane->image.bytes);
    lane->image = (struct vgpu_image){0};
    free(lane->piece.bytes);
    lane->piece = (struct vgpu_piece){0};
    return CUDA_SUCCESS;
}
