#include "host/worker/core/job.h"

#include "codec/wire/fast_path.h"
#include "proto/cuda.pb-c.h"

void vgpu_job_leave(struct vgpu_job *job)
{
    pthread_mutex_unlock(&job->session->lock);
    if (vgpu_job_is_waited(job))
        vgpu_queue_release(job->runner);
}

void vgpu_job_return(struct vgpu_job *job)
{
    /* Before the reply leaves, or the lane's next frame would wake the standby. */
    if (vgpu_job_is_waited(job))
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
    vgpu_session_require(job->overtakes ? vgpu_channel_read_bulk(&session->channel, bytes, size)
                                        : vgpu_backlog_fetch_bulk(session, bytes, size, NULL));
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
    frame.lane = job->reply_lane;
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

void vgpu_job_reply(struct vgpu_job *job, const ProtobufCMessage *reply)
{
    send_frame(job, (struct vgpu_outgoing){.method = job->frame->method, .flags = VGPU_FRAME_REPLY},
               reply);
}

void vgpu_job_explain(struct vgpu_job *job, const char *text)
{
    Vgpu__Cuda__VgpuRefusalRequest notification = VGPU__CUDA__VGPU_REFUSAL_REQUEST__INIT;
    notification.text = (char *)text;
    vgpu_job_leave(job);
    vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuRefusal, &notification.base, NULL, 0);
    vgpu_job_return(job);
}
