#include "host/softgpu/driver/event.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/output.h"
#include "host/softgpu/driver/pool.h"
#include "host/softgpu/driver/signal.h"
#include "host/softgpu/graph/capture.h"

/* The time of one record. Queued work shares it, since the event may be recorded again or
 * destroyed before the work runs. */
struct stamp {
    atomic_uint references;
    atomic_int_least64_t time;
};

struct event {
    CUevent handle;
    const struct soft_context *context;
    bool timed, recorded;
    uint64_t capture_id; /* of the capture that it was last recorded in, or 0 */
    struct soft_frontier frontier;
    struct soft_signal *signal; /* of an interprocess event */
    struct soft_point point;
    struct stamp *stamp; /* null until a timed event is recorded */
};

static void drop_stamp(struct stamp *stamp)
{
    if (stamp && --stamp->references == 0)
        free(stamp);
}

static void run_stamp(const void *data, const void *bytes, struct soft_runner *runner)
{
    (void)bytes, (void)runner;
    (*(struct stamp *const *)data)->time = vgpu_now();
}

static void finish_stamp(const void *data)
{
    drop_stamp(*(struct stamp *const *)data);
}

static CUresult find_event(CUevent handle, struct event **event)
{
    *event = soft_handle_find(SOFT_EVENT, handle);
    return *event ? soft_sticky_fault() : CUDA_ERROR_INVALID_HANDLE;
}

static void destroy(struct event *event)
{
    soft_handle_close(SOFT_EVENT, event->handle);
    soft_point_drop(event->point);
    drop_stamp(event->stamp);
    soft_frontier_clear(&event->frontier);
    soft_signal_drop(event->signal);
    free(event);
}

void soft_events_forget(const struct soft_context *context)
{
    uint32_t cursor = 0;
    for (struct event *event; (event = soft_handle_next(SOFT_EVENT, &cursor));)
        if (event->context == context)
            destroy(event);
}

/* For the calls that ask whether an event has happened. */
static CUresult find_uncaptured(CUevent handle, struct event **event)
{
    SOFT_TRY(find_event(handle, event));
    return (*event)->capture_id ? soft_capture_refuse_event((*event)->capture_id) : CUDA_SUCCESS;
}

static CUresult submit_record(struct event *event, struct soft_stream *stream, bool after_all)
{
    SOFT_TRY(soft_capture_check_stream(stream));
    struct soft_work work = {.manner = SOFT_INSTANT};
    struct stamp *stamp;
    if (event->timed) {
        stamp = malloc(sizeof *stamp);
        if (!stamp)
            return CUDA_ERROR_OUT_OF_MEMORY;
        *stamp = (struct stamp){.references = 2};
        drop_stamp(event->stamp);
        event->stamp = stamp;
        work = (struct soft_work){.run = run_stamp,
                                  .finish = finish_stamp,
                                  .data = &stamp,
                                  .data_size = sizeof stamp,
                                  .manner = SOFT_INSTANT};
    }
    soft_point_drop(event->point);
    event->capture_id = 0;
    event->recorded = true;
    if (event->signal)
        return soft_signal_submit_record(event->signal, stream, after_all, &event->point);
    return (after_all ? soft_submit_after_all : soft_submit)(stream, &work, &event->point);
}

static CUresult record(CUevent handle, struct soft_stream *stream, bool after_all)
{
    struct event *event;
    SOFT_TRY(find_event(handle, &event));
    if (event->context->owner.id != stream->context->owner.id)
        return CUDA_ERROR_INVALID_HANDLE;
    if (stream->capture)
        return soft_capture_record(stream, &event->capture_id, &event->frontier);
    return submit_record(event, stream, after_all);
}

CUresult soft_event_replay_record(CUevent handle, struct soft_stream *stream)
{
    struct event *event;
    SOFT_TRY(find_event(handle, &event));
    return submit_record(event, stream, false);
}

CUresult soft_event_replay_wait(CUevent handle, struct soft_stream *stream)
{
    struct event *event;
    SOFT_TRY(find_event(handle, &event));
    if (event->signal)
        return soft_signal_submit_wait(event->signal, stream);
    struct soft_work work = {.manner = SOFT_INSTANT, .after = &event->point, .after_count = 1};
    return soft_submit(stream, &work, NULL);
}

static CUresult wait_in(struct soft_stream *stream, CUevent handle)
{
    struct event *event;
    SOFT_TRY(find_event(handle, &event));
    if (event->capture_id || (stream->capture && (event->recorded || event->signal)))
        return soft_capture_wait(stream, event->capture_id, &event->frontier);
    return stream->capture ? CUDA_SUCCESS : soft_event_replay_wait(handle, stream);
}

/* The external flags make a node, so they are valid only during capture. */
static CUresult add_node(struct soft_stream *stream, CUgraphNodeType type, CUevent handle)
{
    CUgraphNodeParams params = {.type = type, .eventRecord = {handle}};
    return stream->capture ? soft_capture_add(stream, &params, NULL) : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult soft_event_record(CUevent handle, CUstream stream)
{
    struct soft_stream *found;
    SOFT_TRY(soft_stream_find(stream, &found));
    return record(handle, found, false);
}

CUresult soft_event_check_for_launch(CUevent handle, const struct soft_context *context)
{
    struct event *event;
    SOFT_TRY(find_event(handle, &event));
    SOFT_REQUIRE(!event->timed);
    return event->context->owner.id == context->owner.id ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

/* Takes over `signal`, which may be null. */
static CUresult create(const struct soft_context *context, bool timed, struct soft_signal *signal,
                       CUevent *handle)
{
    struct event *event = malloc(sizeof *event);
    CUevent opened = soft_handle_open(SOFT_EVENT, event);
    if (!event || !opened) {
        free(event);
        soft_signal_drop(signal);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *event = (struct event){.handle = opened, .context = context, .timed = timed, .signal = signal};
    *handle = opened;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(phEvent && Flags < 2 * CU_EVENT_INTERPROCESS);
    SOFT_REQUIRE(!(Flags & CU_EVENT_INTERPROCESS) || Flags & CU_EVENT_DISABLE_TIMING);
    struct soft_signal *signal = NULL;
    if (Flags & CU_EVENT_INTERPROCESS)
        SOFT_TRY(soft_signal_create(NULL, &signal));
    return create(context, !(Flags & CU_EVENT_DISABLE_TIMING), signal, phEvent);
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *pHandle, CUevent event)
{
    SOFT_ENTER();
    struct event *found;
    SOFT_TRY(find_event(event, &found));
    SOFT_REQUIRE(pHandle);
    if (!found->signal)
        return CUDA_ERROR_INVALID_HANDLE;
    struct soft_ticket ticket = soft_signal_ticket(found->signal);
    *pHandle = (CUipcEventHandle){0};
    memcpy(pHandle, &ticket, sizeof ticket);
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *phEvent, CUipcEventHandle handle)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(phEvent);
    struct soft_ticket ticket;
    struct soft_signal *signal;
    memcpy(&ticket, &handle, sizeof ticket);
    if (ticket.pid == getpid())
        return soft_refuse(
            CUDA_ERROR_INVALID_CONTEXT,
            "cuIpcOpenEventHandle: this process made the handle; use the event itself");
    SOFT_TRY(soft_signal_create(&ticket, &signal));
    return create(context, false, signal, phEvent);
}

CUresult cuEventDestroy(CUevent hEvent)
{
    SOFT_ENTER();
    struct event *event;
    SOFT_TRY(find_event(hEvent, &event));
    destroy(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    SOFT_ENTER();
    return soft_event_record(hEvent, hStream);
}

CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned int flags)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(flags <= CU_EVENT_RECORD_EXTERNAL);
    return flags ? add_node(stream, CU_GRAPH_NODE_TYPE_EVENT_RECORD, hEvent)
                 : record(hEvent, stream, false);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned int Flags)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(Flags <= CU_EVENT_WAIT_EXTERNAL);
    return Flags ? add_node(stream, CU_GRAPH_NODE_TYPE_WAIT_EVENT, hEvent)
                 : wait_in(stream, hEvent);
}

CUresult soft_event_record_context(CUcontext handle, CUevent event)
{
    struct soft_context *context;
    SOFT_TRY(soft_context_find(handle, &context));
    SOFT_TRY(soft_capture_check_context(context));
    if (!context->recorder)
        context->recorder = soft_stream_create(context, CU_STREAM_NON_BLOCKING);
    return context->recorder ? record(event, context->recorder, true) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult soft_event_hold_context(CUcontext handle, CUevent event)
{
    struct soft_context *context;
    SOFT_TRY(soft_context_find(handle, &context));
    SOFT_TRY(soft_capture_check_context(context));
    if (!context->gate)
        context->gate = soft_stream_create(context, CU_STREAM_NON_BLOCKING);
    return context->gate ? wait_in(context->gate, event) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent)
{
    SOFT_ENTER();
    return soft_event_record_context(hCtx, hEvent);
}

CUresult cuCtxWaitEvent(CUcontext hCtx, CUevent hEvent)
{
    SOFT_ENTER();
    return soft_event_hold_context(hCtx, hEvent);
}

CUresult cuEventQuery(CUevent hEvent)
{
    SOFT_ENTER();
    struct event *event;
    SOFT_TRY(find_uncaptured(hEvent, &event));
    SOFT_TRY(soft_capture_check_unsafe());
    bool happened =
        event->signal ? soft_signal_has_happened(event->signal) : soft_point_ask(event->point);
    return happened ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    SOFT_ENTER();
    struct event *event;
    SOFT_TRY(find_uncaptured(hEvent, &event));
    SOFT_TRY(soft_capture_check_unsafe());
    struct soft_point point = soft_point_hold(event->point);
    struct soft_signal *signal = soft_signal_hold(event->signal);
    soft_unlock();
    if (signal)
        soft_signal_wait(signal);
    else
        soft_point_wait(point, VGPU_NEVER);
    soft_signal_drop(signal);
    soft_point_drop(point);
    soft_lock();
    soft_output_flush_on_leave();
    soft_pools_release();
    return soft_sticky_fault();
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    SOFT_ENTER();
    struct event *start, *end;
    SOFT_TRY(find_uncaptured(hStart, &start));
    SOFT_TRY(find_uncaptured(hEnd, &end));
    SOFT_REQUIRE(pMilliseconds);
    if (!start->stamp || !end->stamp || start->context->owner.id != end->context->owner.id)
        return CUDA_ERROR_INVALID_HANDLE;
    bool started = soft_point_ask(start->point), ended = soft_point_ask(end->point);
    if (!started || !ended)
        return CUDA_ERROR_NOT_READY;
    *pMilliseconds = (float)(end->stamp->time - start->stamp->time) / (float)VGPU_MILLISECOND;
    return CUDA_SUCCESS;
}
