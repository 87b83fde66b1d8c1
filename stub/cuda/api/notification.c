#include "stub/cuda/api/notification.h"

#include <stdio.h>

#include "codec/base/log.h"
#include "codec/wire/fast_path.h"
#include "proto/cuda.pb-c.h"
#include "proto/cuda_coders.h"
#include "stub/cuda/api/driver_log.h"
#include "stub/cuda/core/call.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/error.h"
#include "stub/cuda/memory/callback_queue.h"
#include "stub/cuda/memory/twin_exchange.h"
#include "stub/cuda/memory/upload_cache.h"
#include "stub/cuda/multihost/transfer_relay.h"

static vgpu_status take_data(struct vgpu_session *session, struct vgpu_lane *lane, size_t size)
{
    if (!lane || size > lane->sink_left)
        return VGPU_PROTOCOL;
    if (!size)
        return VGPU_OK;
    VGPU_TRY(vgpu_channel_fetch_bulk(&session->channel, lane->sink, size, &lane->is_filling));
    lane->sink += size;
    lane->sink_left -= size;
    return VGPU_OK;
}

static vgpu_status take_write_back(struct vgpu_session *session,
                                   const Vgpu__Cuda__VgpuWriteBackRequest *piece, size_t size)
{
    struct vgpu_write_back write_back = {piece->ticket,  piece->offset, size,
                                         piece->masked,  piece->last,   piece->is_held,
                                         piece->replaced};
    struct vgpu_host *host = VGPU_OWNER(session, struct vgpu_host, session);
    VGPU_TRY(vgpu_twins_receive(host, &write_back));
    if (piece->is_held)
        vgpu_exchange_wake(host);
    return VGPU_OK;
}

static vgpu_status take_failure(struct vgpu_session *session,
                                const Vgpu__Cuda__VgpuFailureRequest *failure)
{
    VGPU_OWNER(session, struct vgpu_host, session)->must_ask = true;
    /* A call that only met a kernel's fault is not to blame for it. */
    vgpu_log(vgpu_context_is_fault((CUresult)failure->error) ? VGPU_LOG_INFO : VGPU_LOG_WARN,
             "an earlier %s, sent without waiting, failed on the host with %s (and %u later calls "
             "failed); VGPU_SYNC=1 makes each call return its own error",
             failure->method, vgpu_error_name((CUresult)failure->error), failure->later);
    return VGPU_OK;
}

static vgpu_status take_callback(struct vgpu_session *session,
                                 const Vgpu__Cuda__VgpuCallbackRequest *request)
{
    struct vgpu_host *host = VGPU_OWNER(session, struct vgpu_host, session);
    return vgpu_callbacks_receive(host->callbacks, request->callback, (CUresult)request->status,
                                  request->number, request->detail);
}

static vgpu_status take_piece_loaded(struct vgpu_session *session,
                                     const Vgpu__Cuda__VgpuPieceLoadedRequest *piece)
{
    struct vgpu_host *host = VGPU_OWNER(session, struct vgpu_host, session);
    return vgpu_upload_cache_receive(host, piece->number, piece->is_found);
}

static vgpu_status take_log(struct vgpu_session *session, const Vgpu__Cuda__VgpuLogRequest *line)
{
    struct vgpu_host *host = VGPU_OWNER(session, struct vgpu_host, session);
    vgpu_driver_log_receive(host, line->logger, (CUlogLevel)line->level, line->text.data,
                            line->text.len);
    return VGPU_OK;
}

/* Through stdio, as the driver does, so that it falls in order with what the program prints. */
static vgpu_status take_output(struct vgpu_session *session, FILE *stream, size_t size)
{
    char text[4096];
    for (size_t step; size; size -= step) {
        step = VGPU_MIN(size, sizeof text);
        VGPU_TRY(vgpu_channel_read_bulk(&session->channel, text, step));
        fwrite(text, 1, step, stream);
    }
    fflush(stream);
    return VGPU_OK;
}

static vgpu_status take_transfer_done(struct vgpu_session *session,
                                      const Vgpu__Cuda__VgpuTransferDoneRequest *end)
{
    struct vgpu_transfer_slot_id slot_id = {VGPU_OWNER(session, struct vgpu_host, session),
                                            end->number};
    return vgpu_transfer_relay_take_end(slot_id, end->ticket, (CUresult)end->outcome);
}

static vgpu_status take_packet(struct vgpu_session *session,
                               const Vgpu__Cuda__VgpuPacketOutRequest *notification, size_t size)
{
    vgpuPacket packet = {0};
    if (!notification->packet)
        return VGPU_PROTOCOL;
    vgpu_unpack_VgpuPacket(&(struct vgpu_coder){0}, notification->packet, &packet);
    return vgpu_transfer_relay_take_packet(&session->channel, &packet, size);
}

static vgpu_status take_place(struct vgpu_lane *lane, const Vgpu__Cuda__VgpuPlaceRequest *place)
{
    const char *text = place->text ? place->text : "";
    if (place->is_waking) {
        vgpu_log(VGPU_LOG_WARN,
                 "this program was parked while idle, and is waiting for its device, as number %u "
                 "in the queue: %s",
                 place->number, text);
        return VGPU_OK;
    }
    if (!lane)
        return VGPU_PROTOCOL;
    if (place->number != lane->place)
        vgpu_log(VGPU_LOG_WARN, "waiting for a device, as number %u in the queue: %s",
                 place->number, text);
    lane->place = place->number;
    lane->is_queued = true;
    return VGPU_OK;
}

static const ProtobufCMessageDescriptor *const TYPES[] = {
    [VGPU__CUDA__METHOD__METHOD_vgpuPlace] = &vgpu__cuda__vgpu_place_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuTransferDone] =
        &vgpu__cuda__vgpu_transfer_done_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuPacketOut] = &vgpu__cuda__vgpu_packet_out_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuData] = &vgpu__cuda__vgpu_data_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuWriteBack] = &vgpu__cuda__vgpu_write_back_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuTwinConflict] =
        &vgpu__cuda__vgpu_twin_conflict_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuFailure] = &vgpu__cuda__vgpu_failure_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuCallback] = &vgpu__cuda__vgpu_callback_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuPieceLoaded] =
        &vgpu__cuda__vgpu_piece_loaded_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuLog] = &vgpu__cuda__vgpu_log_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuRefusal] = &vgpu__cuda__vgpu_refusal_request__descriptor,
    [VGPU__CUDA__METHOD__METHOD_vgpuOutput] = &vgpu__cuda__vgpu_output_request__descriptor,
};

static vgpu_status take(struct vgpu_session *session, struct vgpu_lane *lane,
                        const struct vgpu_frame *frame, const void *notification)
{
    switch (frame->method) {
    case VGPU__CUDA__METHOD__METHOD_vgpuData:
        return take_data(session, lane, frame->bulk_size);
    case VGPU__CUDA__METHOD__METHOD_vgpuWriteBack:
        return take_write_back(session, notification, frame->bulk_size);
    case VGPU__CUDA__METHOD__METHOD_vgpuTwinConflict: {
        const Vgpu__Cuda__VgpuTwinConflictRequest *conflict = notification;
        vgpu_twins_report_conflict(VGPU_OWNER(session, struct vgpu_host, session),
                                   conflict->address);
        return VGPU_OK;
    }
    case VGPU__CUDA__METHOD__METHOD_vgpuFailure:
        return take_failure(session, notification);
    case VGPU__CUDA__METHOD__METHOD_vgpuCallback:
        return take_callback(session, notification);
    case VGPU__CUDA__METHOD__METHOD_vgpuTransferDone:
        return take_transfer_done(session, notification);
    case VGPU__CUDA__METHOD__METHOD_vgpuPacketOut:
        return take_packet(session, notification, frame->bulk_size);
    case VGPU__CUDA__METHOD__METHOD_vgpuPieceLoaded:
        return take_piece_loaded(session, notification);
    case VGPU__CUDA__METHOD__METHOD_vgpuLog:
        return take_log(session, notification);
    case VGPU__CUDA__METHOD__METHOD_vgpuPlace:
        return take_place(lane, notification);
    case VGPU__CUDA__METHOD__METHOD_vgpuRefusal: {
        const Vgpu__Cuda__VgpuRefusalRequest *refusal = notification;
        if (!lane || !lane->is_tentative)
            vgpu_log(VGPU_LOG_WARN, "%s", refusal->text ? refusal->text : "");
        return VGPU_OK;
    }
    default: {
        const Vgpu__Cuda__VgpuOutputRequest *output = notification;
        return take_output(session, output->is_error ? stderr : stdout, frame->bulk_size);
    }
    }
}

vgpu_status vgpu_take_notification(struct vgpu_session *session, struct vgpu_lane *lane,
                                   const struct vgpu_frame *frame, const void *message)
{
    if (frame->method >= VGPU_COUNT(TYPES) || !TYPES[frame->method])
        return VGPU_PROTOCOL;
    struct vgpu_thread *thread = vgpu_thread_self();
    if (!thread)
        return VGPU_NO_MEMORY;
    struct vgpu_coder coder = {.arena = &thread->arena};
    size_t mark = thread->arena.used;
    const void *notification = vgpu_fast_path_parse(&coder, frame->method, TYPES[frame->method],
                                                    message, frame->message_size);
    vgpu_status status = notification ? take(session, lane, frame, notification) : VGPU_PROTOCOL;
    vgpu_arena_rewind(&thread->arena, mark);
    return status;
}
