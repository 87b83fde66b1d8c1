#include "host/worker/dispatch.h"

#include <stdlib.h>

#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "codec/wire/fast_path.h"
#include "host/worker/api/callback.h"
#include "host/worker/api/callback_wait.h"
#include "host/worker/core/context.h"
#include "host/worker/core/driver_log.h"
#include "host/worker/core/handles.h"
#include "host/worker/core/output.h"
#include "host/worker/memory/upload.h"
#include "host/worker/memory/write_back.h"
#include "host/worker/multihost/transfer_slot.h"
#include "host/worker/parking/parking.h"
#include "host/worker/quota/grant.h"
#include "host/worker/quota/quota.h"
#include "proto/cuda.pb-c.h"

static const struct vgpu_method UNKNOWN = {.name = "a method that this host does not know"};

static const struct vgpu_method *find_method(uint16_t number)
{
    bool known = number < vgpu_method_count && vgpu_methods[number].handle;
    return known ? &vgpu_methods[number] : &UNKNOWN;
}

/* Null for an unknown method. */
static const ProtobufCMessage *parse_request(struct vgpu_job *job, const struct vgpu_method *method,
                                             const void *bytes)
{
    if (!method->request)
        return NULL;
    const ProtobufCMessage *request = vgpu_fast_path_parse(
        &job->coder, job->frame->method, method->request, bytes, job->frame->message_size);
    vgpu_session_require(request ? VGPU_OK : VGPU_PROTOCOL);
    return request;
}

static void send_reply(struct vgpu_job *job, CUresult result, struct vgpu_failure failure)
{
    if (job->coder.is_short) {
        job->reply = NULL;
        vgpu_arena_rewind(&job->runner->arena, 0);
    }
    if (failure.error) {
        Vgpu__Cuda__VgpuFailureRequest notification = VGPU__CUDA__VGPU_FAILURE_REQUEST__INIT;
        notification.method = (char *)failure.method;
        notification.error = (int32_t)failure.error;
        notification.later = failure.later;
        vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuFailure, &notification.base, NULL, 0);
        result = failure.error;
    }
    Vgpu__Cuda__Status status = VGPU__CUDA__STATUS__INIT;
    ProtobufCMessage *reply = job->reply ? job->reply : &status.base;
    if (job->reply && protobuf_c_message_get_packed_size(reply) > VGPU_MESSAGE_MAX - 16) {
        vgpu_log(VGPU_LOG_WARN, "%s: the reply is over %d MiB", job->coder.name,
                 VGPU_MESSAGE_MAX >> 20);
        reply = &status.base;
        result = CUDA_ERROR_INVALID_VALUE;
    }
    /* Every reply's first field is its result. */
    memcpy((char *)reply + reply->descriptor->fields[0].offset, &result, sizeof result);
    vgpu_job_reply(job, reply);
}

/* The graph that a failed call was to add to or change, if any. */
static uint64_t graph_that_lacks(struct vgpu_job *job)
{
    if (!(job->frame->flags & VGPU_FRAME_IN_GRAPH))
        return job->failure.graph;
    if (job->graph)
        return job->graph;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    CUgraph real = NULL;
    VGPU_UNLOCKED(job, vgpu_driver.cuStreamGetCaptureInfo(job->real_stream, &status, NULL, &real,
                                                          NULL, NULL, NULL));
    const struct vgpu_handle *graph =
        status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? vgpu_handle_of(job, VGPU_GRAPH, real) : NULL;
    return graph ? vgpu_outermost_graph(job, graph->base.id) : VGPU_UNKNOWN_GRAPH;
}

static void defer_error(struct vgpu_job *job, CUresult error)
{
    uint64_t graph = graph_that_lacks(job);
    uint64_t context = vgpu_handle_find(job, job->stream_context) ? job->stream_context : 0;
    vgpu_session_defer_error(
        job->session,
        (struct vgpu_failure){error, job->coder.name, job->lane->number, context, .graph = graph});
}

/* Sends all that the program may expect to see once it has the reply. Returns the deferred error
 * that the reply must carry, if any. */
static struct vgpu_failure prepare_reply(struct vgpu_job *job, const struct vgpu_method *method,
                                         CUresult result)
{
    if (method->proves)
        vgpu_write_back_all(job);
    else if (method->reports && result != CUDA_ERROR_NOT_READY)
        vgpu_write_back_proven(job, method->effect);
    if (method->proves || method->reports) {
        vgpu_output_forward(job, method->proves);
        if (!job->session->is_driver_locked)
            vgpu_quota_refresh(job);
    }
    if (job->failure.error)
        return job->failure;
    return method->reports ? vgpu_failures_take(&job->session->failures, job->lane->number,
                                                job->stream_context, result)
                           : (struct vgpu_failure){0};
}

static bool may_wait_for_context(const struct vgpu_job *job, const struct vgpu_method *method)
{
    return method->proves || (vgpu_job_is_waited(job) &&
                              job->frame->method != VGPU__CUDA__METHOD__METHOD_vgpuTraceFetch);
}

/* A driver that has less room than was granted has other users, which the daemon then learns. */
static CUresult run_allocation(struct vgpu_job *job, const struct vgpu_method *method,
                               const ProtobufCMessage *request)
{
    struct vgpu_ledger *ledger = job->session->ledger;
    job->allocates = true;
    CUresult result = method->handle(job, request);
    if (result != CUDA_ERROR_OUT_OF_MEMORY || job->was_refused || job->coder.error ||
        !vgpu_ledger_needs_grants(job->session))
        return result;
    ledger->doubts_grant = true;
    vgpu_context_restore(job);
    result = method->handle(job, request);
    ledger->doubts_grant = false;
    return result;
}

/* With the session's lock. */
static CUresult run_handler(struct vgpu_job *job, const struct vgpu_method *method,
                            const ProtobufCMessage *request)
{
    if (vgpu_upload_is_under_way(job->session->uploads))
        vgpu_upload_finish_chunk(job);
    job->context = job->stream_context = job->lane->context;
    vgpu_context_bind(job, job->context);
    vgpu_job_set_capture_mode(job, job->lane->capture_mode);
    if (!request)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (job->session->debt_count && may_wait_for_context(job, method))
        VGPU_CUDA_TRY(vgpu_callback_waits_queue_all(job));
    /* Further changes to a graph go ahead, so that it ends up as it would directly. */
    job->checks_graphs = method->uses_graph && !(job->frame->flags & VGPU_FRAME_IN_GRAPH);
    job->session->freeing_calls += method->proves;
    CUresult result =
        method->allocates ? run_allocation(job, method, request) : method->handle(job, request);
    job->session->freeing_calls -= method->proves;
    if (job->allocates || job->has_asked)
        vgpu_grant_end_job(job, result);
    if (result == CUDA_SUCCESS)
        return result;
    if (job->session->engine)
        vgpu_transfer_slots_note_refusal(job, request, result);
    vgpu_callbacks_note_refusal(job, request, result);
    vgpu_driver_log_explain(job, result);
    return result;
}

/* While the session is parking or parked. Waking it only so that an exiting program can free its
 * memory would park others, and might keep the program waiting. */
static CUresult run_held_handler(struct vgpu_job *job, const struct vgpu_method *method,
                                 const ProtobufCMessage *request)
{
    struct vgpu_session *session = job->session;
    if (session->is_driver_locked && method->no_device) {
        job->context = job->stream_context = job->lane->context;
        return method->handle(job, request);
    }
    if (session->tenancy.seat->room.is_parked && session->is_driver_locked && method->frees &&
        job->frame->flags & VGPU_FRAME_EXITING)
        return CUDA_SUCCESS;
    if (!method->no_device)
        vgpu_parking_await_device(session);
    return run_handler(job, method, request);
}

/* Takes the frame that the runner has peeked at, and serves it. */
static void run_call(struct vgpu_runner *runner, struct vgpu_lane *lane,
                     const struct vgpu_frame *frame)
{
    struct vgpu_session *session = runner->session;
    const struct vgpu_method *method = find_method(frame->method);
    struct vgpu_job job = {.coder = {.arena = &runner->arena, .name = method->name},
                           .session = session,
                           .runner = runner,
                           .lane = lane,
                           .frame = frame,
                           .reply_lane = frame->lane};
    const void *bytes;
    vgpu_session_require(vgpu_backlog_take(session, &bytes));
    const ProtobufCMessage *request = parse_request(&job, method, bytes);
    vgpu_backlog_mark_busy(&session->queue.backlog);

    pthread_mutex_lock(&session->lock);
    vgpu_seat_count(&session->tenancy.seat->calls_begun);
    CUresult result = session->holds_calls ? run_held_handler(&job, method, request)
                                           : run_handler(&job, method, request);
    vgpu_write_backs_note(&job, method->effect, result);
    bool is_waited = vgpu_job_is_waited(&job);
    struct vgpu_failure deferred = {0};
    if (is_waited)
        deferred = prepare_reply(&job, method, result);
    else if (result != CUDA_SUCCESS)
        defer_error(&job, result);
    if (method->no_device)
        vgpu_seat_count(&session->tenancy.seat->quiet_calls);
    vgpu_seat_count(&session->tenancy.seat->calls_ended);
    pthread_mutex_unlock(&session->lock);

    if (is_waited)
        send_reply(&job, result, deferred);
    vgpu_arena_rewind(&runner->arena, 0);
}

static void run_overtaking(struct vgpu_runner *runner, const struct vgpu_method *method,
                           const struct vgpu_frame *frame)
{
    struct vgpu_job job = vgpu_job_in_background(runner, method->name);
    job.frame = frame;
    job.overtakes = true;
    const void *bytes;
    vgpu_session_require(vgpu_channel_take(&job.session->channel, &bytes));
    CUresult result = method->handle(&job, parse_request(&job, method, bytes));
    vgpu_session_defer_error(job.session,
                             (struct vgpu_failure){result, method->name, .lane = frame->lane});
    vgpu_arena_rewind(&runner->arena, 0);
}

static inline bool overtake(struct vgpu_runner *runner, const struct vgpu_frame *frame)
{
    const struct vgpu_method *method = find_method(frame->method);
    if (!method->overtakes || (frame->flags & VGPU_FRAME_WAITED))
        return false;
    run_overtaking(runner, method, frame);
    return true;
}

static struct vgpu_lane *open_lane(struct vgpu_session *session, uint32_t number)
{
    if (!session->queue.lanes[number]) {
        struct vgpu_lane *lane = calloc(1, sizeof *lane);
        if (!lane)
            vgpu_session_end(VGPU_NO_MEMORY);
        lane->number = number;
        lane->runner.session = session;
        sem_init(&lane->handed_queue, 0, 0);
        session->queue.lanes[number] = lane;
    }
    return session->queue.lanes[number];
}

static void *run_lane(void *argument);

/* The frame stays in the channel, and the lane's thread finds it there. */
static void hand_over(struct vgpu_runner *runner, struct vgpu_lane *lane)
{
    if (!lane->has_thread) {
        vgpu_session_require(vgpu_thread_start("vgpu-lane", run_lane, lane));
        lane->has_thread = true;
    }
    runner->holds_queue = false;
    sem_post(&lane->handed_queue);
}

static void serve_while_holding(struct vgpu_runner *runner)
{
    struct vgpu_session *session = runner->session;
    while (runner->holds_queue) {
        struct vgpu_frame frame;
        vgpu_session_require(vgpu_backlog_peek(session, &frame));
        struct vgpu_lane *lane = open_lane(session, frame.lane);
        if (overtake(runner, &frame))
            continue;
        if ((frame.flags & VGPU_FRAME_WAITED) && runner != &lane->runner)
            hand_over(runner, lane);
        else
            run_call(runner, lane, &frame);
    }
}

static void *run_lane(void *argument)
{
    struct vgpu_lane *lane = argument;
    for (;;) {
        lane->runner.holds_queue = sem_wait(&lane->handed_queue) == 0;
        serve_while_holding(&lane->runner);
    }
    return NULL;
}

/* It never runs a waited call, so one standby is always enough. */
static void *run_standby(void *argument)
{
    struct vgpu_runner *runner = argument;
    struct vgpu_transport *transport = runner->session->channel.transport;
    for (;;) {
        serve_while_holding(runner);
        transport->ops->await_watch(transport);
        vgpu_queue_try_take(runner);
    }
    return NULL;
}

vgpu_status vgpu_dispatch_start(struct vgpu_session *session)
{
    struct vgpu_queue *queue = &session->queue;
    pthread_mutex_init(&queue->lock, NULL);
    vgpu_backlog_init(session, overtake);
    queue->standby.session = session;
    queue->standby.holds_queue = true;
    return vgpu_thread_start("vgpu-standby", run_standby, &queue->standby);
}
