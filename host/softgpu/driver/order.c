/* What each stream's work and each synchronize must wait for. */
#include <stdlib.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/list.h"
#include "host/softgpu/driver/output.h"
#include "host/softgpu/driver/pool.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/driver/stream.h"
#include "host/softgpu/graph/capture.h"

/* How long a context that is being destroyed may go on working. */
#define GRACE_TIME (2 * VGPU_SECOND)

struct points {
    struct soft_point *items;
    size_t count;
    bool out_of_memory;
};

static void add_point(struct points *points, struct soft_point point)
{
    if (SOFT_APPEND(points->items, points->count, point))
        return;
    points->out_of_memory = true;
    soft_point_drop(point);
}

static void add_stream(struct points *points, const struct soft_stream *stream)
{
    if (stream && !soft_queue_is_idle(stream->queue))
        add_point(points, soft_queue_end(stream->queue));
}

static bool is_blocking(const struct soft_stream *stream)
{
    return !(stream->flags & CU_STREAM_NON_BLOCKING);
}

static void add_streams(struct points *points, const struct soft_context *context,
                        bool blocking_only, const struct soft_stream *except)
{
    for (const struct soft_stream *stream = context->streams; stream; stream = stream->next)
        if (stream != except && (!blocking_only || is_blocking(stream)))
            add_stream(points, stream);
}

/* The bodies of a conditional node run inside its turn. */
static void add_queue_mates(struct points *points, const struct soft_stream *stream)
{
    for (const struct soft_stream *mate = stream->context->streams; mate; mate = mate->next)
        if (mate != stream && mate->hardware_queue == stream->hardware_queue && !mate->ungated)
            add_stream(points, mate);
}

/* A primary context's work includes that of its green contexts. */
static void add_context(struct points *points, const struct soft_context *context,
                        const struct soft_stream *except)
{
    uint32_t cursor = 0;
    if (!context->primary)
        add_streams(points, context, false, except);
    else
        for (const struct soft_context *kin; (kin = soft_context_next_of_kin(context, &cursor));)
            add_streams(points, kin, false, except);
}

static CUresult points_fini(struct points *points, CUresult result)
{
    for (size_t i = 0; i < points->count; i++)
        soft_point_drop(points->items[i]);
    free(points->items);
    return points->out_of_memory ? CUDA_ERROR_OUT_OF_MEMORY : result;
}

/* Asks for every point before any is waited for: one stream's kernel may need another's. */
static bool ask_all(const struct points *points)
{
    bool passed = true;
    for (size_t i = 0; i < points->count; i++)
        passed &= soft_point_ask(points->items[i]);
    return passed;
}

static CUresult wait_for_all(struct points *points)
{
    if (!ask_all(points)) {
        soft_unlock();
        for (size_t i = 0; i < points->count; i++)
            soft_point_wait(points->items[i], VGPU_NEVER);
        soft_lock();
    }
    soft_output_flush_on_leave();
    soft_pools_release();
    return points_fini(points, soft_sticky_fault());
}

static CUresult submit(struct soft_stream *stream, const struct soft_work *work,
                       struct points *after, struct soft_point *done)
{
    if (!after->count && !after->out_of_memory)
        return soft_queue_add(stream->queue, work, done);
    struct soft_work ordered = *work;
    for (size_t i = 0; i < work->after_count; i++)
        add_point(after, soft_point_hold(work->after[i]));
    ordered.after = after->items;
    ordered.after_count = after->count;
    if (after->out_of_memory)
        ordered.run = NULL;
    return points_fini(after, soft_queue_add(stream->queue, &ordered, done));
}

CUresult soft_submit(struct soft_stream *stream, const struct soft_work *work,
                     struct soft_point *done)
{
    CUresult refusal = soft_capture_check_stream(stream);
    if (refusal != CUDA_SUCCESS) {
        if (work->finish)
            work->finish(work->data);
        return refusal;
    }
    const struct soft_context *context = stream->context;
    struct points after = {0};
    if (stream == context->legacy)
        add_streams(&after, context, true, stream);
    else if (is_blocking(stream))
        add_stream(&after, context->legacy);
    if (stream != context->gate && !stream->ungated)
        add_stream(&after, context->gate);
    if (soft_is_strict(SOFT_QUEUES) && !stream->ungated)
        add_queue_mates(&after, stream);
    return submit(stream, work, &after, done);
}

CUresult soft_submit_after_all(struct soft_stream *stream, const struct soft_work *work,
                               struct soft_point *done)
{
    struct points after = {0};
    add_context(&after, stream->context, stream);
    return submit(stream, work, &after, done);
}

CUresult soft_synchronize(struct soft_context *context)
{
    struct points points = {0};
    if (context) {
        add_context(&points, context, NULL);
    } else {
        for (uint32_t cursor = 0; (context = soft_handle_next(SOFT_CONTEXT, &cursor));)
            add_streams(&points, context, false, NULL);
    }
    return wait_for_all(&points);
}

CUresult soft_synchronize_implicitly(struct soft_context *context)
{
    soft_hold_others_back(1);
    CUresult result = soft_synchronize(context);
    soft_hold_others_back(-1);
    return result;
}

bool soft_ask_for_everything(void)
{
    struct points points = {0};
    uint32_t cursor = 0;
    for (struct soft_context *context; (context = soft_handle_next(SOFT_CONTEXT, &cursor));)
        add_streams(&points, context, false, NULL);
    return points_fini(&points, ask_all(&points) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY) ==
           CUDA_SUCCESS;
}

static struct points work_of(const struct soft_stream *stream)
{
    struct points points = {0};
    if (stream == stream->context->legacy)
        add_streams(&points, stream->context, true, NULL);
    else
        add_stream(&points, stream);
    return points;
}

CUresult soft_stream_synchronize(struct soft_stream *stream)
{
    struct points points = work_of(stream);
    return wait_for_all(&points);
}

CUresult soft_stream_query(struct soft_stream *stream)
{
    struct points points = work_of(stream);
    return points_fini(&points, ask_all(&points) ? soft_sticky_fault() : CUDA_ERROR_NOT_READY);
}

static void drain(const struct soft_stream *streams)
{
    int64_t deadline = vgpu_now() + GRACE_TIME;
    bool finished = true;
    for (const struct soft_stream *stream = streams; stream; stream = stream->next) {
        struct soft_point end = soft_queue_end(stream->queue);
        finished &= soft_point_wait(end, deadline);
        soft_queue_cancel(stream->queue);
        soft_point_wait(end, VGPU_NEVER);
        soft_point_quiesce(end);
        soft_point_drop(end);
    }
    if (!finished)
        soft_report(CU_LOG_LEVEL_WARNING,
                    "a context was destroyed with work that did not finish in 2 s and "
                    "was cancelled; synchronize first to keep its results");
}

void soft_streams_end(struct soft_context *context)
{
    struct soft_stream *streams = context->streams;
    context->streams = context->legacy = context->gate = context->recorder = NULL;
    for (struct soft_stream *stream = streams; stream; stream = stream->next)
        soft_stream_close(stream);
    /* Nothing else can reach these streams any more. */
    soft_unlock();
    drain(streams);
    soft_output_flush_on_leave();
    soft_lock();
    for (struct soft_stream *stream; (stream = streams); free(stream)) {
        streams = stream->next;
        soft_queue_close(stream->queue);
    }
}
