/* Streams. */
#include "proto/stub_bodies.h"
#include "stub/cuda/core/capture_state.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/callback_queue.h"
#include "stub/cuda/multihost/transfer.h"

CUresult vgpu_cuStreamCreate(struct vgpu_call *call, CUstream *phStream, unsigned int Flags)
{
    return vgpu_stream_create(call, phStream, Flags, 0);
}

CUresult vgpu_cuStreamCreateWithPriority(struct vgpu_call *call, CUstream *phStream,
                                         unsigned int flags, int priority)
{
    return vgpu_stream_create(call, phStream, flags, priority);
}

CUresult vgpu_cuStreamDestroy(struct vgpu_call *call, CUstream hStream)
{
    return vgpu_stream_destroy(call, hStream);
}

/* A captured event draws a stream into its capture. No other wait may cross a capture's bounds. */
static bool keeps_capture_rules(struct vgpu_call *call, uint64_t stream,
                                const struct vgpu_item *event)
{
    if (!event->event.capture)
        return !call->host->open_captures || !vgpu_capture_of(call, stream);
    const struct vgpu_item *theirs = vgpu_item_find(VGPU_CAPTURE, event->event.capture),
                           *own = vgpu_capture_of(call, stream);
    return theirs && (own ? own == theirs : stream != vgpu_id_of(CU_STREAM_LEGACY));
}

CUresult vgpu_cuStreamWaitEvent(struct vgpu_call *call, CUstream hStream, CUevent hEvent,
                                unsigned int Flags)
{
    const struct vgpu_item *event = vgpu_item_find(VGPU_EVENT, vgpu_id_of(hEvent));
    if (event && vgpu_host_of(event->base.id) != vgpu_call_host(call))
        return Flags ? CUDA_ERROR_INVALID_VALUE : vgpu_transfer_event(call, hStream, event);
    uint64_t stream = vgpu_stream_id(call, hStream);
    struct vgpu_item *capture = event ? vgpu_item_find(VGPU_CAPTURE, event->event.capture) : NULL;
    struct vgpu_send send = {.must_wait = event && !keeps_capture_rules(call, stream, event),
                             .in_graph = capture};
    VGPU_CUDA_TRY(vgpu_post_cuStreamWaitEvent(call, hStream, hEvent, Flags, send));
    if (capture && Flags)
        vgpu_captures_doubt(call->host);
    else if (capture)
        vgpu_capture_join(call, capture, stream);
    return event && event->event.is_interprocess ? vgpu_callbacks_synchronize_twins(call, hStream)
                                                 : CUDA_SUCCESS;
}

CUresult vgpu_cuStreamGetFlags(struct vgpu_call *call, CUstream hStream, unsigned int *flags)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, hStream, &context));
    const struct vgpu_item *stream = vgpu_item_find(VGPU_STREAM, vgpu_id_of(hStream));
    return VGPU_ANSWER(flags, stream ? stream->stream.flags : CU_STREAM_DEFAULT);
}

CUresult vgpu_cuStreamGetCtx_old(struct vgpu_call *call, CUstream hStream, CUcontext *pctx)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, hStream, &context));
    return VGPU_ANSWER(pctx, vgpu_handle_for(context->base.id));
}

CUresult vgpu_cuStreamGetGreenCtx(struct vgpu_call *call, CUstream hStream, CUgreenCtx *phCtx)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, hStream, &context));
    return VGPU_ANSWER(phCtx, vgpu_handle_for(context->context.green));
}

CUresult vgpu_cuStreamGetCtx(struct vgpu_call *call, CUstream hStream, CUcontext *pCtx,
                             CUgreenCtx *pGreenCtx)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, hStream, &context));
    if (context->context.green && hStream == CU_STREAM_PER_THREAD)
        return CUDA_ERROR_INVALID_HANDLE;
    if (pGreenCtx)
        *pGreenCtx = vgpu_handle_for(context->context.green);
    if (pCtx)
        *pCtx = vgpu_handle_for(vgpu_home_of(context->base.id));
    return pCtx || pGreenCtx ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_cuStreamGetDevice(struct vgpu_call *call, CUstream hStream, CUdevice *device)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, hStream, &context));
    return VGPU_ANSWER(device, context->context.device);
}
