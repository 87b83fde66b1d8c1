/* Stream capture. While any is open, every call waits: see may_post in core/message.c. */
#include "proto/stub_bodies.h"
#include "stub/cuda/core/stream_state.h"

static void mark_origin(CUstream stream, bool is_origin)
{
    struct vgpu_item *item = vgpu_item_find(VGPU_STREAM, vgpu_id_of(stream));
    if (item)
        item->stream.began_capture = is_origin;
}

static CUresult begun(struct vgpu_host *host, CUstream stream, CUresult result)
{
    if (result == CUDA_SUCCESS)
        mark_origin(stream, true);
    else
        host->open_captures--;
    return result;
}

CUresult vgpu_cuStreamBeginCapture(struct vgpu_call *call, CUstream hStream,
                                   CUstreamCaptureMode mode)
{
    struct vgpu_host *host = vgpu_call_host(call);
    host->open_captures++;
    return begun(host, hStream, vgpu_wait_cuStreamBeginCapture(call, hStream, mode));
}

CUresult vgpu_cuStreamBeginCaptureToGraph(struct vgpu_call *call, CUstream hStream, CUgraph hGraph,
                                          const CUgraphNode *dependencies,
                                          const CUgraphEdgeData *dependencyData,
                                          size_t numDependencies, CUstreamCaptureMode mode)
{
    struct vgpu_host *host = vgpu_call_host(call);
    host->open_captures++;
    return begun(host, hStream,
                 vgpu_wait_cuStreamBeginCaptureToGraph(call, hStream, hGraph, dependencies,
                                                       dependencyData, numDependencies, mode));
}

/* Some failures end the capture too, and only the driver knows which. */
CUresult vgpu_cuStreamEndCapture(struct vgpu_call *call, CUstream hStream, CUgraph *phGraph)
{
    bool was_open = vgpu_stream_is_capturing(call, hStream);
    CUresult result = vgpu_wait_cuStreamEndCapture(call, hStream, phGraph);
    if (result != CUDA_SUCCESS && phGraph)
        *phGraph = NULL;
    if (was_open && (result == CUDA_SUCCESS || !vgpu_stream_is_capturing(call, hStream))) {
        mark_origin(hStream, false);
        call->host->open_captures--;
    }
    return result;
}

CUresult vgpu_cuStreamIsCapturing(struct vgpu_call *call, CUstream hStream,
                                  CUstreamCaptureStatus *captureStatus)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, hStream, &context));
    if (vgpu_host_of(context->base.id)->open_captures)
        return vgpu_wait_cuStreamIsCapturing(call, hStream, captureStatus);
    return VGPU_ANSWER(captureStatus, CU_STREAM_CAPTURE_STATUS_NONE);
}

static const void *keep(struct vgpu_arena *arena, const void *items, size_t size)
{
    void *copy = items ? vgpu_arena_alloc(arena, size) : NULL;
    return copy ? memcpy(copy, items, size) : NULL;
}

/* The arrays last until the thread next asks. */
CUresult vgpu_cuStreamGetCaptureInfo(struct vgpu_call *call, CUstream hStream,
                                     CUstreamCaptureStatus *captureStatus_out, cuuint64_t *id_out,
                                     CUgraph *graph_out, const CUgraphNode **dependencies_out,
                                     const CUgraphEdgeData **edgeData_out,
                                     size_t *numDependencies_out)
{
    /* The other outputs are defined only for a stream that is capturing. */
    if (!vgpu_call_host(call)->open_captures)
        return vgpu_cuStreamIsCapturing(call, hStream, captureStatus_out);
    CUgraph graph = NULL;
    size_t count = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuStreamGetCaptureInfo(call, hStream, captureStatus_out, id_out, &graph,
                                                   dependencies_out, edgeData_out, &count));
    struct vgpu_arena *arena = &call->thread->capture_info;
    if (dependencies_out) {
        vgpu_arena_rewind(arena, 0);
        *dependencies_out = keep(arena, *dependencies_out, count * sizeof **dependencies_out);
    }
    if (edgeData_out)
        *edgeData_out = keep(arena, *edgeData_out, count * sizeof **edgeData_out);
    if (graph_out)
        *graph_out = graph;
    if (numDependencies_out)
        *numDependencies_out = count;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuThreadExchangeStreamCaptureMode(struct vgpu_call *call, CUstreamCaptureMode *mode)
{
    if (!mode || (unsigned)*mode > CU_STREAM_CAPTURE_MODE_RELAXED)
        return CUDA_ERROR_INVALID_VALUE;
    CUstreamCaptureMode before = call->thread->capture_mode;
    const struct vgpu_host *own = vgpu_call_host(call);
    for (unsigned i = 0; *mode != before && i < vgpu_process.host_count; i++) {
        call->host = vgpu_process.hosts[i];
        if (call->host == own || !vgpu_host_is_lost(call->host))
            VGPU_CUDA_TRY(vgpu_post_vgpuLaneSetCaptureMode(call, *mode));
    }
    call->thread->capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
