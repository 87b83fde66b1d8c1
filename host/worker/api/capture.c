/* The start and end of a capture, with what the stub needs to follow it. */
#include "host/worker/core/handles.h"
#include "host/worker/quota/sampler.h"
#include "proto/worker_bodies.h"

/* The capture stands even if this fails, and the stub then asks each time. */
static CUresult describe(struct vgpu_job *job, CUstream stream, cuuint64_t *id, CUgraph *graph)
{
    CUstreamCaptureStatus status;
    VGPU_AWAY(job,
              vgpu_driver.cuStreamGetCaptureInfo(stream, &status, id, graph, NULL, NULL, NULL));
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuStreamBeginCapture(struct vgpu_job *job, CUstream hStream,
                                         CUstreamCaptureMode mode, cuuint64_t *id, CUgraph *graph)
{
    vgpu_sampler_hold(job, job->stream_context, false);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuStreamBeginCapture(hStream, mode));
    VGPU_CUDA_TRY(vgpu_sampler_release(job->session, result));
    return describe(job, hStream, id, graph);
}

CUresult vgpu_serve_cuStreamBeginCaptureToGraph(struct vgpu_job *job, CUstream hStream,
                                                CUgraph hGraph, const CUgraphNode *dependencies,
                                                const CUgraphEdgeData *dependencyData,
                                                size_t numDependencies, CUstreamCaptureMode mode,
                                                cuuint64_t *id)
{
    vgpu_sampler_hold(job, job->stream_context, false);
    CUresult result =
        VGPU_AWAY(job, vgpu_driver.cuStreamBeginCaptureToGraph(
                           hStream, hGraph, dependencies, dependencyData, numDependencies, mode));
    VGPU_CUDA_TRY(vgpu_sampler_release(job->session, result));
    return describe(job, hStream, id, NULL);
}

/* Some failures end the capture too, and only the driver knows which. */
static bool is_capturing(struct vgpu_job *job, CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    VGPU_AWAY(job, vgpu_driver.cuStreamIsCapturing(stream, &status));
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* A call can fail and leave the capture valid, but the graph would lack it. */
static struct vgpu_failure take_failure(struct vgpu_job *job, CUresult result, CUgraph real,
                                        uint64_t own_graph)
{
    struct vgpu_failures *failures = &job->session->failures;
    const struct vgpu_handle *given = result ? NULL : vgpu_handle_of(job, VGPU_GRAPH, real);
    uint64_t graph = given ? vgpu_outermost_graph(job, given->base.id) : own_graph;
    struct vgpu_failure failure = vgpu_failures_in_graph(failures, job->lane->number, graph, true);
    if (result == CUDA_SUCCESS)
        return failure;
    struct vgpu_failure invalidating =
        vgpu_failures_in_graph(failures, job->lane->number, VGPU_UNKNOWN_GRAPH, true);
    return failure.error ? failure : invalidating;
}

/* `ownGraph` is the id of a graph that the capture made, which goes unless it is returned. */
CUresult vgpu_serve_cuStreamEndCapture(struct vgpu_job *job, CUstream hStream, CUgraph *phGraph,
                                       uint64_t ownGraph, int *goesOn)
{
    if (!goesOn)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuStreamEndCapture(hStream, phGraph));
    *goesOn = result != CUDA_SUCCESS && is_capturing(job, hStream);
    job->failure = take_failure(job, result, phGraph ? *phGraph : NULL, ownGraph);
    bool is_own = vgpu_handle_find_as(job, VGPU_GRAPH, ownGraph);
    if (job->failure.error && result == CUDA_SUCCESS && is_own && phGraph)
        VGPU_AWAY(job, vgpu_driver.cuGraphDestroy(*phGraph));
    if (phGraph && (job->failure.error || result != CUDA_SUCCESS))
        *phGraph = NULL;
    if (is_own && !*goesOn && !(phGraph && *phGraph))
        vgpu_objects_remove(&job->session->objects, ownGraph);
    return result;
}
