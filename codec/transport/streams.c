#include "codec/transport/streams.h"

#include "codec/base/clock.h"

_Static_assert(sizeof(struct vgpu_heartbeat) == 240, "a heartbeat has no padding");

struct vgpu_resumable *vgpu_streams_find(const struct vgpu_transport *transport, unsigned number)
{
    if (!number)
        return transport->stream;
    const struct vgpu_stripe *stripe =
        number < VGPU_STREAM_MAX ? transport->stripes->opened[number - 1] : NULL;
    return stripe ? vgpu_stripe_stream(stripe) : NULL;
}

void vgpu_streams_poll(const struct vgpu_transport *transport,
                       struct pollfd fds[VGPU_STREAMS_POLL_COUNT])
{
    for (size_t i = 0; i < VGPU_STREAMS_POLL_COUNT; i++)
        fds[i] = (struct pollfd){.fd = -1};
    for (unsigned number = 0; number < VGPU_STREAM_MAX; number++) {
        const struct vgpu_resumable *stream = vgpu_streams_find(transport, number);
        if (stream)
            vgpu_resumable_poll(stream, fds + (size_t)number * VGPU_RESUMABLE_POLL_COUNT);
    }
}

bool vgpu_streams_handle(struct vgpu_transport *transport,
                         const struct pollfd fds[VGPU_STREAMS_POLL_COUNT])
{
    bool is_due = false;
    for (unsigned number = 0; number < VGPU_STREAM_MAX; number++) {
        struct vgpu_resumable *stream = vgpu_streams_find(transport, number);
        if (stream)
            is_due |=
                vgpu_resumable_handle(stream, fds + (size_t)number * VGPU_RESUMABLE_POLL_COUNT);
    }
    return is_due;
}

struct vgpu_heartbeat vgpu_streams_heartbeat(const struct vgpu_transport *transport, int64_t delay)
{
    struct vgpu_heartbeat heartbeat = {.delay = (uint32_t)(delay / VGPU_MICROSECOND)};
    if (vgpu_stripes_would_help(transport->stripes, delay))
        heartbeat.flags = VGPU_HEARTBEAT_WANTS_STRIPES;
    for (unsigned number = 0; number < VGPU_STREAM_MAX; number++) {
        const struct vgpu_resumable *stream = vgpu_streams_find(transport, number);
        if (stream)
            heartbeat.streams[number] = vgpu_resumable_progress(stream);
    }
    return heartbeat;
}

vgpu_status vgpu_streams_take_heartbeat(struct vgpu_transport *transport,
                                        const struct vgpu_heartbeat *heartbeat, int64_t delay)
{
    for (unsigned number = 0; number < VGPU_STREAM_MAX; number++) {
        struct vgpu_resumable *stream = vgpu_streams_find(transport, number);
        if (!stream)
            continue;
        if (number && heartbeat->streams[number].flags & VGPU_PROGRESS_OPEN)
            vgpu_stripes_confirm(transport->stripes, number);
        VGPU_TRY(vgpu_resumable_acknowledge(stream, heartbeat->streams[number].received));
        vgpu_resumable_tune(stream, delay, vgpu_now());
    }
    return VGPU_OK;
}

size_t vgpu_streams_window(const struct vgpu_transport *transport)
{
    size_t striped = 0, own = vgpu_resumable_window(transport->stream);
    for (size_t i = 0; i < VGPU_STRIPE_MAX; i++) {
        const struct vgpu_stripe *stripe = transport->stripes->confirmed[i];
        if (stripe)
            striped += vgpu_resumable_window(vgpu_stripe_stream(stripe));
    }
    return VGPU_MAX(own, striped);
}
