#include "host/softgpu/graph/capture.h"

#include <stdlib.h>

#include "host/softgpu/driver/list.h"
#include "host/softgpu/driver/thread.h"

struct soft_capture {
    struct soft_capture *next;
    uint64_t id, thread;
    CUstreamCaptureMode mode;
    CUgraph graph; /* a handle, since a child graph goes with its parent */
    bool owns_graph, invalidated;
    struct soft_stream **streams; /* the first is where it began */
    size_t stream_count;
    struct soft_frontier left_behind; /* by streams that have been destroyed */
};

static struct soft_capture *captures;

void soft_frontier_clear(struct soft_frontier *frontier)
{
    free(frontier->nodes);
    free(frontier->data);
    *frontier = (struct soft_frontier){0};
}

static CUresult extend(struct soft_frontier *frontier, const CUgraphNode *nodes,
                       const CUgraphEdgeData *data, size_t count)
{
    size_t before = frontier->count;
    for (size_t i = 0; i < count; i++) {
        size_t at = 0;
        while (at < before && frontier->nodes[at] != nodes[i])
            at++;
        if (at < before)
            continue;
        SOFT_NEED_MEMORY(soft_make_room(&frontier->data, frontier->count, sizeof *frontier->data));
        frontier->data[frontier->count] = data ? data[i] : (CUgraphEdgeData){0};
        SOFT_NEED_MEMORY(SOFT_APPEND(frontier->nodes, frontier->count, nodes[i]));
    }
    return CUDA_SUCCESS;
}

/* The new nodes may be in the frontier's own arrays, which the program can get. */
static CUresult replace(struct soft_frontier *frontier, const CUgraphNode *nodes,
                        const CUgraphEdgeData *data, size_t count)
{
    struct soft_frontier before = *frontier;
    *frontier = (struct soft_frontier){0};
    CUresult result = extend(frontier, nodes, data, count);
    soft_frontier_clear(&before);
    return result;
}

static CUresult invalidate(struct soft_capture *capture, CUresult result)
{
    capture->invalidated |= result != CUDA_SUCCESS;
    return result;
}

static CUresult check_active(const struct soft_capture *capture)
{
    return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

static struct soft_capture *capture_with(uint64_t id)
{
    struct soft_capture *capture = captures;
    while (capture && capture->id != id)
        capture = capture->next;
    return capture;
}

CUresult soft_capture_check_unsafe(void)
{
    CUresult result = CUDA_SUCCESS;
    for (struct soft_capture *capture = captures; capture; capture = capture->next) {
        CUstreamCaptureMode mode = soft_thread_capture_mode();
        bool forbids = capture->thread == soft_thread_identity()
                           ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                                 mode != CU_STREAM_CAPTURE_MODE_RELAXED
                           : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                 mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (forbids)
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

static bool has_stream_in(const struct soft_capture *capture, const struct soft_context *context,
                          bool blocking_only)
{
    for (size_t i = 0; i < capture->stream_count; i++)
        if (capture->streams[i]->context == context &&
            !(blocking_only && capture->streams[i]->flags & CU_STREAM_NON_BLOCKING))
            return true;
    return false;
}

CUresult soft_capture_check_context(const struct soft_context *context)
{
    CUresult result = CUDA_SUCCESS;
    for (struct soft_capture *capture = captures; capture; capture = capture->next)
        if (has_stream_in(capture, context, false))
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

/* The legacy stream would depend on each blocking stream that is capturing. */
static CUresult check_legacy(const struct soft_stream *stream, bool invalidates)
{
    CUresult result = CUDA_SUCCESS;
    for (struct soft_capture *capture = captures; capture; capture = capture->next) {
        if (stream == stream->context->legacy && has_stream_in(capture, stream->context, true)) {
            capture->invalidated |= invalidates;
            result = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        }
    }
    return result;
}

CUresult soft_capture_check_stream(const struct soft_stream *stream)
{
    if (!stream->capture)
        return check_legacy(stream, true);
    SOFT_TRY(check_active(stream->capture));
    return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
}

CUresult soft_capture_refuse_event(uint64_t capture_id)
{
    struct soft_capture *capture = capture_with(capture_id);
    return capture ? invalidate(capture, CUDA_ERROR_CAPTURED_EVENT) : CUDA_ERROR_INVALID_VALUE;
}

static CUresult find_graph(struct soft_capture *capture, struct soft_graph **graph)
{
    *graph = soft_handle_find(SOFT_GRAPH, capture->graph);
    return *graph ? check_active(capture)
                  : invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

CUresult soft_capture_add(struct soft_stream *stream, CUgraphNodeParams *params,
                          struct soft_node **node)
{
    struct soft_graph *graph;
    struct soft_node *added;
    struct soft_frontier *frontier = &stream->frontier;
    SOFT_TRY(find_graph(stream->capture, &graph));
    SOFT_TRY(invalidate(stream->capture, soft_node_add(graph, frontier->nodes, frontier->data,
                                                       frontier->count, params, &added)));
    if (node)
        *node = added;
    return invalidate(stream->capture, replace(frontier, &added->handle, NULL, 1));
}

/* The kernels before this one need only have signalled. */
static void make_programmatic(struct soft_frontier *frontier)
{
    for (size_t i = 0; i < frontier->count; i++) {
        const struct soft_node *node = soft_handle_find(SOFT_NODE, frontier->nodes[i]);
        if (node && soft_node_type(node) == CU_GRAPH_NODE_TYPE_KERNEL)
            frontier->data[i] =
                (CUgraphEdgeData){.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                  .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    }
}

CUresult soft_capture_launch(struct soft_stream *stream, const struct soft_request *request)
{
    const uint32_t *grid = request->shape.grid, *block = request->shape.block;
    CUgraphNodeParams params = {.type = CU_GRAPH_NODE_TYPE_KERNEL,
                                .kernel = {request->function, grid[0], grid[1], grid[2], block[0],
                                           block[1], block[2], request->shape.dynamic_shared,
                                           request->params, request->extra, NULL,
                                           stream->context->owner.handle}};
    struct soft_kernel_attributes attributes = {.shared = stream->attributes,
                                                .cooperative = request->cooperative,
                                                .cluster = request->cluster};
    for (unsigned i = 0; i < request->attribute_count; i++) {
        const CUlaunchAttribute *given = &request->attributes[i];
        if (given->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
            given->value.programmaticStreamSerializationAllowed)
            make_programmatic(&stream->frontier);
        else if (given->id == CU_LAUNCH_ATTRIBUTE_PRIORITY ||
                 given->id == CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW ||
                 given->id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP ||
                 given->id == CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN ||
                 given->id == CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
            SOFT_TRY(soft_set_kernel_attribute(&attributes, given->id, &given->value));
    }
    struct soft_node *node;
    SOFT_TRY(soft_capture_add(stream, &params, &node));
    node->attributes = attributes;
    return CUDA_SUCCESS;
}

CUresult soft_capture_record(const struct soft_stream *stream, uint64_t *capture_id,
                             struct soft_frontier *frontier)
{
    SOFT_TRY(check_active(stream->capture));
    *capture_id = stream->capture->id;
    return invalidate(stream->capture, replace(frontier, stream->frontier.nodes,
                                               stream->frontier.data, stream->frontier.count));
}

static CUresult join(struct soft_capture *capture, struct soft_stream *stream)
{
    SOFT_NEED_MEMORY(SOFT_APPEND(capture->streams, capture->stream_count, stream));
    stream->capture = capture;
    return CUDA_SUCCESS;
}

CUresult soft_capture_wait(struct soft_stream *stream, uint64_t capture_id,
                           const struct soft_frontier *frontier)
{
    struct soft_capture *capture = capture_with(capture_id);
    if (stream->capture)
        SOFT_TRY(check_active(stream->capture));
    if (!capture)
        return stream->capture ? invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
                               : CUDA_ERROR_INVALID_VALUE;
    SOFT_TRY(check_active(capture));
    if (stream->capture && stream->capture != capture)
        return invalidate(capture, invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    if (stream == stream->context->legacy)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream == stream->context->gate)
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    if (!stream->capture)
        SOFT_TRY(join(capture, stream));
    return invalidate(capture,
                      extend(&stream->frontier, frontier->nodes, frontier->data, frontier->count));
}

static void end(struct soft_capture *capture, bool keeps_graph)
{
    struct soft_capture **link = &captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    for (size_t i = 0; i < capture->stream_count; i++) {
        capture->streams[i]->capture = NULL;
        soft_frontier_clear(&capture->streams[i]->frontier);
    }
    struct soft_graph *graph = soft_handle_find(SOFT_GRAPH, capture->graph);
    if (graph)
        graph->captures--;
    if (capture->owns_graph && !keeps_graph)
        soft_graph_destroy(graph);
    soft_frontier_clear(&capture->left_behind);
    free(capture->streams);
    free(capture);
}

void soft_capture_leave(struct soft_stream *stream)
{
    struct soft_capture *capture = stream->capture;
    if (!capture)
        return;
    if (stream == capture->streams[0]) {
        end(capture, false);
        return;
    }
    invalidate(capture,
               extend(&capture->left_behind, stream->frontier.nodes, NULL, stream->frontier.count));
    for (size_t i = capture->stream_count; i--;)
        if (capture->streams[i] == stream)
            capture->streams[i] = capture->streams[--capture->stream_count];
    stream->capture = NULL;
    soft_frontier_clear(&stream->frontier);
}

/* With no graph, the capture makes its own. */
static CUresult begin(struct soft_stream *stream, struct soft_graph *given,
                      CUstreamCaptureMode mode)
{
    SOFT_REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (stream == stream->context->legacy)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    struct soft_capture *capture = malloc(sizeof *capture);
    struct soft_graph *graph = given || !capture ? given : soft_graph_create(true);
    if (!capture || !graph) {
        free(capture);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *capture = (struct soft_capture){.next = captures,
                                     .id = soft_new_id(),
                                     .thread = soft_thread_identity(),
                                     .mode = mode,
                                     .graph = graph->handle,
                                     .owns_graph = !given};
    captures = capture;
    graph->captures++;
    CUresult result = join(capture, stream);
    if (result != CUDA_SUCCESS)
        end(capture, false);
    return result;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    SOFT_ENTER_STREAM(stream, hStream);
    return begin(stream, NULL, mode);
}

CUresult cuStreamBeginCaptureToGraph(CUstream hStream, CUgraph hGraph,
                                     const CUgraphNode *dependencies,
                                     const CUgraphEdgeData *dependencyData, size_t numDependencies,
                                     CUstreamCaptureMode mode)
{
    SOFT_ENTER_STREAM(stream, hStream);
    struct soft_graph *graph = soft_handle_find(SOFT_GRAPH, hGraph);
    SOFT_REQUIRE(graph);
    SOFT_TRY(soft_check_dependencies(graph, dependencies, numDependencies));
    SOFT_TRY(begin(stream, graph, mode));
    return invalidate(stream->capture,
                      extend(&stream->frontier, dependencies, dependencyData, numDependencies));
}

/* Marks the frontier's nodes and all before them. Their partners chain those still to visit. */
static void mark_ancestors(const struct soft_graph *graph, const struct soft_frontier *frontier)
{
    struct soft_node *pending = NULL;
    for (size_t i = 0; i < graph->count; i++)
        graph->nodes[i]->mark = false;
    for (size_t i = 0; i < frontier->count; i++) {
        struct soft_node *node = soft_handle_find(SOFT_NODE, frontier->nodes[i]);
        node->mark = true;
        node->partner = pending;
        pending = node;
    }
    for (const struct soft_node *node; (node = pending);) {
        pending = node->partner;
        for (size_t i = 0; i < node->in_count; i++) {
            struct soft_node *before = node->in[i].node;
            if (before->mark)
                continue;
            before->mark = true;
            before->partner = pending;
            pending = before;
        }
    }
}

static CUresult check_marked(const struct soft_frontier *frontier)
{
    for (size_t i = 0; i < frontier->count; i++)
        if (!((const struct soft_node *)soft_handle_find(SOFT_NODE, frontier->nodes[i]))->mark)
            return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    return CUDA_SUCCESS;
}

static CUresult check_complete(struct soft_capture *capture)
{
    struct soft_graph *graph;
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
        capture->thread != soft_thread_identity())
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    SOFT_TRY(find_graph(capture, &graph));
    mark_ancestors(graph, &capture->streams[0]->frontier);
    for (size_t i = 1; i < capture->stream_count; i++)
        SOFT_TRY(check_marked(&capture->streams[i]->frontier));
    return check_marked(&capture->left_behind);
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    SOFT_ENTER_STREAM(stream, hStream);
    struct soft_capture *capture = stream->capture;
    if (phGraph)
        *phGraph = NULL;
    if (!capture)
        return CUDA_ERROR_ILLEGAL_STATE;
    if (stream != capture->streams[0])
        return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult result = check_complete(capture);
    if (phGraph && result == CUDA_SUCCESS)
        *phGraph = capture->graph;
    end(capture, phGraph && result == CUDA_SUCCESS);
    return result;
}

static CUresult get_status(const struct soft_stream *stream, CUstreamCaptureStatus *status)
{
    SOFT_REQUIRE(status);
    SOFT_TRY(check_legacy(stream, false));
    *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    SOFT_ENTER_STREAM(stream, hStream);
    return get_status(stream, captureStatus);
}

/* The other outputs are defined only while a capture is active. */
CUresult cuStreamGetCaptureInfo(CUstream hStream, CUstreamCaptureStatus *captureStatus_out,
                                cuuint64_t *id_out, CUgraph *graph_out,
                                const CUgraphNode **dependencies_out,
                                const CUgraphEdgeData **edgeData_out, size_t *numDependencies_out)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(dependencies_out || !edgeData_out);
    SOFT_TRY(get_status(stream, captureStatus_out));
    if (!stream->capture || stream->capture->invalidated)
        return CUDA_SUCCESS;
    const struct soft_frontier *frontier = &stream->frontier;
    for (size_t i = 0; dependencies_out && !edgeData_out && i < frontier->count; i++)
        if (!soft_edge_is_plain(frontier->data[i]))
            return CUDA_ERROR_LOSSY_QUERY;
    if (id_out)
        *id_out = stream->capture->id;
    if (graph_out)
        *graph_out = stream->capture->graph;
    if (dependencies_out)
        *dependencies_out = frontier->nodes;
    if (edgeData_out)
        *edgeData_out = frontier->data;
    if (numDependencies_out)
        *numDependencies_out = frontier->count;
    return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream hStream, CUgraphNode *dependencies,
                                           const CUgraphEdgeData *dependencyData,
                                           size_t numDependencies, unsigned int flags)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(flags <= CU_STREAM_SET_CAPTURE_DEPENDENCIES);
    struct soft_graph *graph;
    SOFT_TRY(stream->capture ? find_graph(stream->capture, &graph) : CUDA_ERROR_ILLEGAL_STATE);
    SOFT_TRY(soft_check_dependencies(graph, dependencies, numDependencies));
    return invalidate(stream->capture, (flags ? replace : extend)(&stream->frontier, dependencies,
                                                                  dependencyData, numDependencies));
}
