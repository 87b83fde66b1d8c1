#include "stub/cuda/core/capture_state.h"

/* Null for the legacy stream, which can't capture, or one that the stub can't follow. */
static _Atomic uint64_t *place_of(const struct vgpu_call *call, uint64_t stream)
{
    if (stream == vgpu_id_of(CU_STREAM_PER_THREAD)) {
        struct vgpu_own_stream *own = vgpu_thread_own_stream(call->thread);
        return own ? &own->capture : NULL;
    }
    struct vgpu_item *item = vgpu_item_find(VGPU_STREAM, stream);
    return item ? &item->stream.capture : NULL;
}

struct vgpu_item *vgpu_capture_of(const struct vgpu_call *call, uint64_t stream)
{
    const _Atomic uint64_t *place = place_of(call, stream);
    return place ? vgpu_item_find(VGPU_CAPTURE, *place) : NULL;
}

bool vgpu_capture_is_known(struct vgpu_call *call, uint64_t stream)
{
    const struct vgpu_host *host = vgpu_call_host(call);
    if (!host->open_captures)
        return true;
    if (host->doubts_captures || vgpu_process.settings.sync)
        return false;
    return stream == vgpu_id_of(CU_STREAM_LEGACY) ? !host->blocking_captures
                                                  : !stream || place_of(call, stream);
}

struct vgpu_item *vgpu_capture_create(struct vgpu_call *call, uint64_t stream, uint64_t context)
{
    struct vgpu_item *capture = vgpu_item_create(call, VGPU_CAPTURE, context);
    if (!capture)
        return NULL;
    capture->capture.origin = stream;
    pthread_mutex_lock(&vgpu_items.lock);
    if (!call->host->open_captures)
        call->host->doubts_captures = false;
    call->host->open_captures++;
    pthread_mutex_unlock(&vgpu_items.lock);
    return capture;
}

void vgpu_capture_join(const struct vgpu_call *call, struct vgpu_item *capture, uint64_t stream)
{
    struct vgpu_host *host = vgpu_host_of(capture->base.id);
    const struct vgpu_item *item = vgpu_item_find(VGPU_STREAM, stream);
    _Atomic uint64_t *place = place_of(call, stream);
    if (place)
        *place = capture->base.id;
    else
        vgpu_captures_doubt(host);
    if (!(item && item->stream.flags & CU_STREAM_NON_BLOCKING) &&
        !atomic_exchange(&capture->capture.is_blocking, true))
        host->blocking_captures++;
}

void vgpu_capture_end(const struct vgpu_item *capture, bool gave_graph)
{
    if (capture->capture.owns_graph && !gave_graph)
        vgpu_item_destroy(capture->capture.graph);
    vgpu_item_destroy(capture->base.id);
}

void vgpu_capture_fini(struct vgpu_item *capture)
{
    struct vgpu_host *host = vgpu_host_of(capture->base.id);
    host->blocking_captures -= capture->capture.is_blocking;
    host->open_captures--;
}
