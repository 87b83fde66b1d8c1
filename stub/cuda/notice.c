#include "stub/cuda/notice.h"

#include "codec/base/log.h"
#include "proto/cuda.pb-c.h"
#include "stub/cuda/call.h"
#include "stub/cuda/error.h"

static vgpu_status take_data(struct vgpu_session *session, struct vgpu_lane *lane, size_t size)
{
    if (!lane || size > lane->sink_left)
        return VGPU_PROTOCOL;
    VGPU_TRY(vgpu_channel_read_bulk(&session->channel, lane->sink, size));
    lane->sink += size;
    lane->sink_left -= size;
    return VGPU_OK;
}

static vgpu_status take_delivery(struct vgpu_session *session,
                                 const Vgpu__Cuda__VgpuDeliveryRequest *piece, size_t size)
{
    if (!piece)
        return VGPU_PROTOCOL;
    struct vgpu_delivery delivery = {piece->ticket, piece->offset, size, piece->masked,
                                     piece->last};
    struct vgpu_host *host = VGPU_OWNER(session, struct vgpu_host, session);
    return vgpu_twins_receive(&host->twins, &session->channel, &delivery);
}

static vgpu_status take_failure(const Vgpu__Cuda__VgpuFailureRequest *failure)
{
    if (!failure)
        return VGPU_PROTOCOL;
    vgpu_log(VGPU_LOG_WARN,
             "an earlier %s, sent without waiting, failed on the host with %s (and %u later calls "
             "failed); VGPU_SYNC=1 makes each call return its own error",
             failure->method, vgpu_error_name((CUresult)failure->error), failure->later);
    return VGPU_OK;
}

vgpu_status vgpu_take_notice(struct vgpu_session *session, struct vgpu_lane *lane,
                             const struct vgpu_frame *frame, const void *message)
{
    /* The reader is inside a call, so its thread has an arena. */
    struct vgpu_coder coder = {.arena = &vgpu_thread_self()->arena};
    size_t mark = coder.arena->used, size = frame->message_size;
    vgpu_status status = VGPU_OK;
    switch (frame->method) {
    case VGPU__CUDA__METHOD__METHOD_vgpuData:
        status = take_data(session, lane, frame->bulk_size);
        break;
    case VGPU__CUDA__METHOD__METHOD_vgpuDelivery:
        status = take_delivery(
            session,
            (void *)vgpu_coder_parse(&coder, &vgpu__cuda__vgpu_delivery_request__descriptor,
                                     message, size),
            frame->bulk_size);
        break;
    case VGPU__CUDA__METHOD__METHOD_vgpuFailure:
        status = take_failure((void *)vgpu_coder_parse(
            &coder, &vgpu__cuda__vgpu_failure_request__descriptor, message, size));
        break;
    default:
        break; /* from a newer host, which sends nothing that an older client needs */
    }
    vgpu_arena_rewind(coder.arena, mark);
    return status;
}
