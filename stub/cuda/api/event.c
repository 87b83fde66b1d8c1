/* Events. The stub picks their ids, so creating one takes no round trip. */
#include "codec/base/clock.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/capture_state.h"
#include "stub/cuda/core/step.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/callback_queue.h"

/* No program can count on a device to have finished its work and a record within so long. */
#define SURELY_BUSY (2 * VGPU_MILLISECOND)

CUresult vgpu_cuEventCreate(struct vgpu_call *call, CUevent *phEvent, unsigned int Flags)
{
    if (!phEvent)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_item *item = vgpu_item_create(call, VGPU_EVENT, 0);
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    item->event.is_interprocess = Flags & CU_EVENT_INTERPROCESS;
    item->event.is_timed = !(Flags & CU_EVENT_DISABLE_TIMING);
    return vgpu_item_created(item, phEvent, vgpu_post_cuEventCreate(call, item->base.id, Flags));
}

/* Over shm, a program could learn from pinned memory that the event is complete. */
static void note_if_busy(struct vgpu_call *call, struct vgpu_event *event, CUstream stream)
{
    const struct vgpu_channel *channel = &call->host->session.channel;
    bool is_busy = channel->transport->shared_memory < 0 && !vgpu_stream_cannot_block(call, stream);
    if (is_busy)
        atomic_store_explicit(&event->bytes_received, channel->bytes_received,
                              memory_order_relaxed);
    atomic_store_explicit(&event->busy_since, is_busy ? vgpu_now() : 0, memory_order_release);
}

static void note_sequence(const struct vgpu_call *call, struct vgpu_item *event)
{
    struct vgpu_host *host = call->host;
    atomic_store_explicit(&event->event.thread, call->thread->number, memory_order_relaxed);
    uint64_t sequence = ++host->record_count;
    atomic_store_explicit(&event->event.sequence, sequence, memory_order_relaxed);
    atomic_store_explicit(&host->recorded[sequence % VGPU_RECORDS_KEPT], event->base.id,
                          memory_order_relaxed);
}

/* A loader follows each upload with an event, and soon waits for it. If the upload has gone early,
 * so can the record. CUDA_ERROR_NOT_READY if it has not been sent. */
static CUresult record_early(struct vgpu_call *call, const struct vgpu_item *item, CUstream stream)
{
    struct vgpu_item *context;
    bool follows_upload = call->thread->early_stream == vgpu_stream_id(call, stream);
    call->thread->early_stream = 0;
    if (!follows_upload || item->event.is_timed || item->event.is_interprocess ||
        call->host->deferred_free_count || item->base.context != call->thread->current ||
        vgpu_stream_context(call, stream, &context) != CUDA_SUCCESS ||
        context->base.id != item->base.context || !vgpu_stream_cannot_block(call, stream))
        return CUDA_ERROR_NOT_READY;
    return vgpu_post_vgpuRecordEarly(call, vgpu_handle_for(item->base.id), stream);
}

static CUresult send_record(struct vgpu_call *call, struct vgpu_item *item, CUstream stream,
                            unsigned flags)
{
    CUevent handle = vgpu_handle_for(item->base.id);
    CUresult result = flags ? CUDA_ERROR_NOT_READY : record_early(call, item, stream);
    if (result != CUDA_ERROR_NOT_READY) {
        item->event.busy_since = 0;
        return result;
    }
    note_if_busy(call, &item->event, stream);
    return call->function == VGPU_FUNCTION_cuEventRecordWithFlags
               ? vgpu_post_cuEventRecordWithFlags(call, handle, stream, flags)
               : vgpu_post_cuEventRecord(call, handle, stream);
}

static CUresult record(struct vgpu_call *call, CUevent handle, CUstream stream, unsigned flags)
{
    struct vgpu_item *item = vgpu_item_find(VGPU_EVENT, vgpu_id_of(handle));
    if (!item)
        return CUDA_ERROR_INVALID_HANDLE;
    struct vgpu_event *event = &item->event;
    /* Another process may learn from the event that a download into shared memory is complete. */
    if (event->is_interprocess)
        VGPU_CUDA_TRY(vgpu_callbacks_synchronize_twins(call, stream));
    struct vgpu_host *host = vgpu_call_host(call);
    uint64_t id = vgpu_stream_id(call, stream);
    const struct vgpu_item *capture = host->open_captures ? vgpu_capture_of(call, id) : NULL;
    if (capture || !vgpu_capture_is_known(call, id))
        event->recording.is_hidden = true;
    VGPU_CUDA_TRY(send_record(call, item, stream, flags));
    /* With the one flag that there is, the graph records it in place of the capture. */
    if (!flags)
        atomic_store_explicit(&event->capture, capture ? capture->base.id : 0,
                              memory_order_release);
    else if (event->capture)
        vgpu_captures_doubt(host);
    if (event->is_timed)
        note_sequence(call, item);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuEventRecord(struct vgpu_call *call, CUevent hEvent, CUstream hStream)
{
    return record(call, hEvent, hStream, 0);
}

CUresult vgpu_cuEventRecordWithFlags(struct vgpu_call *call, CUevent hEvent, CUstream hStream,
                                     unsigned int flags)
{
    return record(call, hEvent, hStream, flags);
}

/* Allocators ask after an event just as they have queued it. Until the host has sent anything, the
 * program can't tell it from a slower device. Only the first query is answered so. */
static bool is_surely_busy(struct vgpu_call *call, struct vgpu_item *item)
{
    struct vgpu_event *event = &item->event;
    struct vgpu_step step;
    call->host = vgpu_host_of(item->base.id);
    vgpu_step_init_for_event(item, &step);
    int64_t since = atomic_exchange(&event->busy_since, 0);
    return since && vgpu_step_can_tell(call, &step) && !event->recording.is_hidden &&
           !event->is_interprocess && !vgpu_has_several_hosts() &&
           event->bytes_received == call->host->session.channel.bytes_received &&
           vgpu_now() - since < SURELY_BUSY;
}

CUresult vgpu_cuEventQuery(struct vgpu_call *call, CUevent hEvent)
{
    struct vgpu_item *item = vgpu_item_find(VGPU_EVENT, vgpu_id_of(hEvent));
    return item && is_surely_busy(call, item) ? CUDA_ERROR_NOT_READY
                                              : vgpu_wait_cuEventQuery(call, hEvent);
}

CUresult vgpu_cuEventDestroy(struct vgpu_call *call, CUevent hEvent)
{
    return vgpu_item_destroyed(hEvent, vgpu_post_cuEventDestroy(call, hEvent));
}
