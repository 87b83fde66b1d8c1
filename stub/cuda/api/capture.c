/* Stream capture, which core/capture_state.h follows. */
#include "proto/cuda_enums.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/capture_state.h"
#include "stub/cuda/core/stream_state.h"

static CUresult prepare(struct vgpu_call *call, CUstream stream, struct vgpu_item **capture)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    *capture = vgpu_capture_create(call, vgpu_stream_id(call, stream), context->base.id);
    return *capture ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult begun(struct vgpu_call *call, struct vgpu_item *capture, cuuint64_t id,
                      CUgraph graph, CUresult result)
{
    if (result != CUDA_SUCCESS) {
        vgpu_item_destroy(capture->base.id);
        return result;
    }
    capture->capture.driver_id = id;
    capture->capture.graph = vgpu_id_of(graph);
    vgpu_capture_join(call, capture, capture->capture.origin);
    if (!id || !graph)
        vgpu_captures_doubt(call->host);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuStreamBeginCapture(struct vgpu_call *call, CUstream hStream,
                                   CUstreamCaptureMode mode)
{
    struct vgpu_item *capture;
    VGPU_CUDA_TRY(prepare(call, hStream, &capture));
    cuuint64_t id = 0;
    CUgraph graph = NULL;
    capture->capture.owns_graph = true;
    CUresult result = vgpu_wait_cuStreamBeginCapture(call, hStream, mode, &id, &graph);
    return begun(call, capture, id, graph, result);
}

CUresult vgpu_cuStreamBeginCaptureToGraph(struct vgpu_call *call, CUstream hStream, CUgraph hGraph,
                                          const CUgraphNode *dependencies,
                                          const CUgraphEdgeData *dependencyData,
                                          size_t numDependencies, CUstreamCaptureMode mode)
{
    struct vgpu_item *capture;
    VGPU_CUDA_TRY(prepare(call, hStream, &capture));
    cuuint64_t id = 0;
    CUresult result = vgpu_wait_cuStreamBeginCaptureToGraph(
        call, hStream, hGraph, dependencies, dependencyData, numDependencies, mode, &id);
    return begun(call, capture, id, hGraph, result);
}

CUresult vgpu_cuStreamEndCapture(struct vgpu_call *call, CUstream hStream, CUgraph *phGraph)
{
    const struct vgpu_item *capture = vgpu_capture_of(call, vgpu_stream_id(call, hStream));
    uint64_t own_graph = capture && capture->capture.owns_graph ? capture->capture.graph : 0;
    int goes_on = true;
    CUresult result = vgpu_wait_cuStreamEndCapture(call, hStream, phGraph, own_graph, &goes_on);
    if (result != CUDA_SUCCESS && phGraph)
        *phGraph = NULL;
    if (capture && !goes_on)
        vgpu_capture_end(capture, phGraph && *phGraph);
    return result;
}

static CUstreamCaptureStatus status_of(const struct vgpu_item *capture)
{
    return capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
}

CUresult vgpu_cuStreamIsCapturing(struct vgpu_call *call, CUstream hStream,
                                  CUstreamCaptureStatus *captureStatus)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, hStream, &context));
    call->host = vgpu_host_of(context->base.id);
    uint64_t stream = vgpu_stream_id(call, hStream);
    return vgpu_capture_is_known(call, stream)
               ? VGPU_ANSWER(captureStatus, status_of(vgpu_capture_of(call, stream)))
               : vgpu_wait_cuStreamIsCapturing(call, hStream, captureStatus);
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
    uint64_t stream = vgpu_stream_id(call, hStream);
    const struct vgpu_item *capture = vgpu_capture_of(call, stream);
    bool wants_dependencies = dependencies_out || edgeData_out || numDependencies_out;
    /* The other outputs are defined only for a stream that is capturing. */
    if (vgpu_capture_is_known(call, stream) && !(capture && wants_dependencies)) {
        VGPU_CUDA_TRY(vgpu_cuStreamIsCapturing(call, hStream, captureStatus_out));
        if (capture && id_out)
            *id_out = capture->capture.driver_id;
        if (capture && graph_out)
            *graph_out = vgpu_handle_for(capture->capture.graph);
        return CUDA_SUCCESS;
    }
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
    if (!mode || !VGPU_IN_ENUM(CUstreamCaptureMode, *mode))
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
