#include "stub/cuda/core/stream_state.h"

#include "proto/stub_callers.h"
#include "stub/cuda/core/capture_state.h"
#include "stub/cuda/core/context_state.h"

static bool is_default(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

CUresult vgpu_stream_context(struct vgpu_call *call, CUstream stream, struct vgpu_item **context)
{
    if (is_default(stream))
        return vgpu_context_find(call, NULL, context);
    const struct vgpu_item *item = vgpu_item_find(VGPU_STREAM, vgpu_id_of(stream));
    if (!item)
        return CUDA_ERROR_INVALID_HANDLE;
    return vgpu_context_find(call, vgpu_handle_for(item->base.context), context);
}

CUresult vgpu_stream_create(struct vgpu_call *call, CUstream *stream, unsigned flags, int priority)
{
    if (!stream)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_item *item = vgpu_item_create(call, VGPU_STREAM, 0);
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    item->stream.flags = flags;
    CUresult result = vgpu_post_cuStreamCreateWithPriority(call, item->base.id, flags, priority);
    return vgpu_item_created(item, stream, result);
}

CUresult vgpu_stream_destroy(struct vgpu_call *call, CUstream stream)
{
    if (is_default(stream))
        return CUDA_ERROR_INVALID_HANDLE;
    VGPU_CUDA_TRY(vgpu_post_cuStreamDestroy(call, stream));
    const struct vgpu_item *capture = vgpu_capture_of(call, vgpu_id_of(stream));
    if (capture)
        vgpu_captures_doubt(call->host);
    if (capture && capture->capture.origin == vgpu_id_of(stream))
        vgpu_capture_end(capture, false);
    return vgpu_item_destroyed(stream, CUDA_SUCCESS);
}

bool vgpu_stream_is_capturing(struct vgpu_call *call, CUstream stream)
{
    if (!vgpu_call_host(call)->open_captures)
        return false;
    /* The call names the graph, so that this holds any graph twin that the call makes. */
    if (vgpu_capture_is_known(call, vgpu_stream_id(call, stream))) {
        const struct vgpu_item *capture = vgpu_capture_of(call, vgpu_stream_id(call, stream));
        if (capture)
            vgpu_call_name_graph(call, capture->capture.graph);
        return capture;
    }
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph graph;
    /* If this fails, so will the call that asked. */
    vgpu_wait_cuStreamGetCaptureInfo(call, stream, &status, NULL, &graph, NULL, NULL, NULL);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* A capture may begin on another thread at any moment, so this is done even if none is open. */
CUresult vgpu_capture_relax(struct vgpu_call *call)
{
    return vgpu_post_vgpuLaneSetCaptureMode(call, CU_STREAM_CAPTURE_MODE_RELAXED);
}

CUresult vgpu_capture_restore(struct vgpu_call *call, CUresult result)
{
    VGPU_CUDA_TRY(vgpu_post_vgpuLaneSetCaptureMode(call, call->thread->capture_mode));
    return result;
}

CUresult vgpu_stream_synchronize(struct vgpu_call *call, CUstream stream)
{
    VGPU_CUDA_TRY(vgpu_capture_relax(call));
    return vgpu_capture_restore(call, vgpu_wait_cuStreamSynchronize(call, stream));
}
