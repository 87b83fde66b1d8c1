#include "tests/fuzz/played.h"

#include <poll.h>

#include "proto/control.pb-c.h"

static vgpu_status played_send(struct vgpu_transport *transport, const void *bytes, size_t size)
{
    struct played *played = (struct played *)transport;
    return played->send && size ? played->send(played, bytes, size) : VGPU_OK;
}

static vgpu_status played_flush(struct vgpu_transport *transport, bool urgent)
{
    (void)transport, (void)urgent;
    return VGPU_OK;
}

static vgpu_status played_receive(struct vgpu_transport *transport, void *bytes, size_t capacity,
                                  size_t *size)
{
    struct played *played = (struct played *)transport;
    return played->receive(played, bytes, capacity, size);
}

/* A watch may end for no reason. */
static void played_await_watch(struct vgpu_transport *transport)
{
    (void)transport;
    poll(NULL, 0, 2);
}

static void ignore(struct vgpu_transport *transport)
{
    (void)transport;
}

struct vgpu_transport *played_init(struct played *played)
{
    static const struct vgpu_transport_ops OPS = {
        .name = "played",
        .number = VGPU__TRANSPORT__TRANSPORT_TLS,
        .destroy = ignore,
        .send = played_send,
        .flush = played_flush,
        .receive = played_receive,
        .watch = ignore,
        .unwatch = ignore,
        .await_watch = played_await_watch,
        .nudge = ignore,
        .shutdown = ignore,
        .abandon = ignore,
    };
    played->base = (struct vgpu_transport){
        .ops = &OPS, .shared_memory = -1, .descriptors = -1, .liveness_socket = -1};
    return &played->base;
}
