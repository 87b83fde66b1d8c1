/* What libvgpu-ucx.so exports. It is the only part of vgpu that needs UCX, and it needs nothing of
 * whoever loads it, which must be of the same release. */
#ifndef VGPU_TRANSPORT_UCX_PLUGIN_H
#define VGPU_TRANSPORT_UCX_PLUGIN_H

#include "codec/transport/transport.h"

/* Anybody can reach UCX's ports, so each message bears its sender's secret. */
struct vgpu_ucx_tag {
    uint64_t words[2];
};

struct vgpu_ucx_opening {
    struct vgpu_ucx_tag our_tag, their_tag;
    bool may_share_memory;
    void (*log)(const char *text); /* for what UCX has to say; it must last for good */
    /* `open` fills these in. `address_size` first says how much room there is. */
    void *address;
    size_t address_size;
    struct vgpu_transport *transport;
};

struct vgpu_ucx_plugin {
    const char *release;
    /* For one thread at a time. It reads UCX's settings from the environment. */
    vgpu_status (*open)(struct vgpu_ucx_opening *opening, struct vgpu_error *error);
    /* Once the transport has its liveness socket. It returns when the peer has shown its tag. */
    vgpu_status (*connect)(struct vgpu_transport *transport, const void *address, int64_t deadline,
                           struct vgpu_error *error);
};

#endif
