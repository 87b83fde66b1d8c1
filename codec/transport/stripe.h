/* A stripe: a further tls connection of a session, which carries only bulk bytes. A thread of its
 * own seals what is sent, and another opens what arrives, so that several stripes use several
 * cores. As with a transport, one thread may send while another receives. */
#ifndef VGPU_TRANSPORT_STRIPE_H
#define VGPU_TRANSPORT_STRIPE_H

#include "codec/transport/transport.h"

struct vgpu_stripe;

/* Takes over `fd` and `proof` as a transport's `create` does. Its stream is resumable at once. */
VGPU_MUST_CHECK vgpu_status vgpu_stripe_create(enum vgpu_side side, int fd, SSL *proof,
                                               struct vgpu_stripe **out);

/* Takes null too. */
void vgpu_stripe_destroy(struct vgpu_stripe *stripe);

/* Copies the bytes, once there is room. They leave with no flush. */
VGPU_MUST_CHECK vgpu_status vgpu_stripe_send(struct vgpu_stripe *stripe, const void *bytes,
                                             size_t size);

/* Exactly `size` bytes. With no `bytes`, it passes over them. */
VGPU_MUST_CHECK vgpu_status vgpu_stripe_receive(struct vgpu_stripe *stripe, void *bytes,
                                                size_t size);

/* Any thread may call the rest. `backlog` counts the bytes that wait to be sealed. */
size_t vgpu_stripe_backlog(const struct vgpu_stripe *stripe);
struct vgpu_resumable *vgpu_stripe_stream(const struct vgpu_stripe *stripe);
void vgpu_stripe_shutdown(struct vgpu_stripe *stripe);

#endif
