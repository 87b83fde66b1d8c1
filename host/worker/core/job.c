#include "host/worker/core/job.h"

#include "codec/base/log.h"
#include "codec/wire/fast_path.h"
#include "host/worker/core/context.h"
#include "host/worker/core/handles.h"
#include "host/worker/core/output.h"
#include "host/worker/core/queue.h"
#include "host/worker/memory/upload.h"
#include "host/worker/memory/write_back.h"
#include "host/worker/multihost/transfer_slot.h"
#include "host/worker/quota/quota.h"
#include "proto/cuda.pb-c.h"

static const struct vgpu_method UNKNOWN = {.name = "a method that this host does not know"};

static bool is_waited(const struct vgpu_job *job)
{
    return job->frame->flags & VGPU_FRAME_WAITED;
}

void vgpu_job_leave(struct vgpu_job *job)
{
    pthread_mutex_unlock(&job->session->lock);
    if (is_waited(job))
        vgpu_queue_offer(job->runner);
}

void vgpu_job_return(struct vgpu_job *job)
{
    /* Before the reply leaves, or the caller's next frame would wake the standby. */
    if (is_waited(job))
        vgpu_queue_try_take(job->runner);
    pthread_mutex_lock(&job->session->lock);
}

void vgpu_job_set_capture_mode(struct vgpu_job *job, CUstreamCaptureMode mode)
{
    if (job->runner->capture_mode == mode)
        return;
    job->runner->capture_mode = mode;
    vgpu_driver.cuThreadExchangeStreamCaptureMode(&mode);
}

void vgpu_job_read_bulk(struct vgpu_job *job, void *bytes)
{
    struct vgpu_session *session = job->session;
    size_t size = job->frame->bulk_size;
    vgpu_session_require(job->lane ? vgpu_backlog_fetch_bulk(session, bytes, size, NULL)
                                   : vgpu_channel_read_bulk(&session->channel, bytes, size));
}

bool vgpu_job_fetch_bulk(struct vgpu_job *job, void *bytes)
{
    bool is_arriving = false;
    vgpu_session_require(
        vgpu_backlog_fetch_bulk(job->session, bytes, job->frame->bulk_size, &is_arriving));
    return is_arriving;
}

void vgpu_job_collect(struct vgpu_job *job, unsigned keep)
{
    vgpu_session_require(vgpu_backlog_collect(job->session, keep));
}

static void send_frame(struct vgpu_job *job, struct vgpu_outgoing frame,
                       const ProtobufCMessage *message)
{
    size_t mark = job->runner->arena.used;
    frame.lane = job->lane ? job->lane->number : 0;
    frame.message =
        vgpu_fast_path_serialize(&job->coder, frame.method, message, &frame.message_size);
    vgpu_session_require(frame.message ? vgpu_channel_send(&job->session->channel, &frame)
                                       : VGPU_NO_MEMORY);
    vgpu_arena_rewind(&job->runner->arena, mark);
}

void vgpu_job_send(struct vgpu_job *job, uint16_t method, const ProtobufCMessage *message,
                   const void *bulk, size_t bulk_size)
{
    struct vgpu_outgoing frame = {
        .method = method, .bulk = bulk, .bulk_size = bulk_size, .urgency = VGPU_SEND_LATER};
    send_frame(job, frame, message);
}

void vgpu_job_lend(struct vgpu_job *job, uint16_t method, const ProtobufCMessage *message,
                   const void *bulk, size_t bulk_size)
{
    struct vgpu_outgoing frame = {.method = method,
                                  .bulk = bulk,
                                  .bulk_size = bulk_size,
                                  .is_lent = true,
                                  .urgency = VGPU_SEND_LATER};
    send_frame(job, frame, message);
}

void vgpu_job_reclaim(struct vgpu_job *job, unsigned keep)
{
    vgpu_session_require(vgpu_channel_reclaim(&job->session->channel, keep));
}

void vgpu_job_send_now(struct vgpu_job *job, uint16_t method, const ProtobufCMessage *message)
{
    send_frame(job, (struct vgpu_outgoing){.method = method, .urgency = VGPU_SEND_NOW}, message);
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
    struct vgpu_outgoing frame = {.method = job->frame->method, .flags = VGPU_FRAME_REPLY};
    send_frame(job, frame, reply);
}

static const struct vgpu_method *find_method(uint16_t number)
{
    bool known = number < vgpu_method_count && vgpu_methods[number].handle;
    return known ? &vgpu_methods[number] : &UNKNOWN;
}

static const ProtobufCMessage *take_request(struct vgpu_job *job, const struct vgpu_method *method)
{
    const void *bytes;
    vgpu_session_require(job->lane ? vgpu_backlog_take(job->session, &bytes)
                                   : vgpu_channel_take(&job->session->channel, &bytes));
    if (!method->request)
        return NULL;
    const ProtobufCMessage *request = vgpu_fast_path_parse(
        &job->coder, job->frame->method, method->request, bytes, job->frame->message_size);
    vgpu_session_require(request ? VGPU_OK : VGPU_PROTOCOL);
    return request;
}

/* Sends all that the program may expect once it has the reply, and finds the error that it is owed.
 */
static struct vgpu_failure conclude(struct vgpu_job *job, const struct vgpu_method *method,
                                    CUresult result)
{
    struct vgpu_failures *failures = &job->session->failures;
    struct vgpu_failure none = {0};
    vgpu_write_backs_note(job, result);
    if (!is_waited(job)) {
        struct vgpu_failure failure = {result, method->name, job->lane->number,
                                       .context = job->stream_context};
        if (!vgpu_handle_find(job, failure.context))
            failure.context = 0;
        if (result != CUDA_SUCCESS && !vgpu_failures_add(failures, failure))
            vgpu_session_end(VGPU_NO_MEMORY);
        return none;
    }
    if (method->proves)
        vgpu_write_back_all(job);
    else if (method->reports && result != CUDA_ERROR_NOT_READY)
        vgpu_write_back_proven(job);
    if (method->proves || method->reports) {
        vgpu_output_forward(job, method->proves);
        vgpu_quota_settle(job);
    }
    return method->reports
               ? vgpu_failures_take(failures, job->lane->number, job->stream_context, result)
               : none;
}

bool vgpu_job_overtakes(const struct vgpu_frame *frame)
{
    return find_method(frame->method)->overtakes && !(frame->flags & VGPU_FRAME_WAITED);
}

void vgpu_job_run_overtaking(struct vgpu_runner *runner, const struct vgpu_frame *frame)
{
    const struct vgpu_method *method = &vgpu_methods[frame->method];
    struct vgpu_job job = {.coder = {.arena = &runner->arena, .name = method->name},
                           .session = runner->session,
                           .runner = runner,
                           .frame = frame};
    struct vgpu_failure failure = {.error = method->handle(&job, take_request(&job, method)),
                                   .method = method->name,
                                   .lane = frame->lane};
    if (failure.error != CUDA_SUCCESS && !vgpu_failures_add(&job.session->failures, failure))
        vgpu_session_end(VGPU_NO_MEMORY);
    vgpu_arena_rewind(&runner->arena, 0);
}

void vgpu_job_run(struct vgpu_runner *runner, struct vgpu_lane *lane,
                  const struct vgpu_frame *frame)
{
    const struct vgpu_method *method = find_method(frame->method);
    struct vgpu_job job = {.coder = {.arena = &runner->arena, .name = method->name},
                           .session = runner->session,
                           .runner = runner,
                           .lane = lane,
                           .frame = frame};
    const ProtobufCMessage *request = take_request(&job, method);
    vgpu_backlog_mark_busy(&job.session->backlog);

    pthread_mutex_lock(&job.session->lock);
    struct vgpu_seat *seat = job.session->tenancy.seat;
    vgpu_seat_count(&seat->calls_begun);
    if (job.session->arriving.bytes && frame->method != VGPU__CUDA__METHOD__METHOD_vgpuUploadMore)
        vgpu_upload_settle(&job);
    job.context = job.stream_context = lane->context;
    vgpu_context_bind(&job, job.context);
    vgpu_job_set_capture_mode(&job, lane->capture_mode);
    job.session->freer_count += method->proves;
    CUresult result = request ? method->handle(&job, request) : CUDA_ERROR_NOT_SUPPORTED;
    job.session->freer_count -= method->proves;
    if (result != CUDA_SUCCESS && request) {
        vgpu_transfer_slots_note_refusal(&job, request, result);
        vgpu_driver_log_explain(&job, result);
    }
    struct vgpu_failure failure = conclude(&job, method, result);
    vgpu_seat_count(&seat->calls_ended);
    pthread_mutex_unlock(&job.session->lock);

    if (is_waited(&job))
        send_reply(&job, result, failure);
    vgpu_arena_rewind(&runner->arena, 0);
}
