/* The stripes of a tls transport, numbered from 1: whether any would help, and which one takes the
 * next bulk bytes. The frame's header stays on the channel's own connection and names the stripe,
 * which keeps the order.
 *
 * A stripe is confirmed once the peer is known to have it too. Only then does it carry bytes, and
 * from then on it lasts as long as the transport. */
#ifndef VGPU_TRANSPORT_STRIPES_H
#define VGPU_TRANSPORT_STRIPES_H

#include <pthread.h>
#include <stdatomic.h>

#include "codec/transport/stripe.h"

enum {
    VGPU_STRIPE_MAX = 8
};

struct vgpu_stripes {
    pthread_mutex_t lock;
    struct vgpu_stripe *opened[VGPU_STRIPE_MAX]; /* only the heartbeat's thread changes these */
    struct vgpu_stripe *_Atomic confirmed[VGPU_STRIPE_MAX];
    bool is_shut;

    unsigned latest; /* the sender's: the last one picked */

    /* The receiver's, about bulk bytes on the channel's own connection. */
    _Atomic uint64_t bulk_bytes;
    int64_t lateness;
    atomic_bool is_slow;
};

void vgpu_stripes_init(struct vgpu_stripes *stripes);
void vgpu_stripes_fini(struct vgpu_stripes *stripes);

/* As the transport's operations of the same names. */
void vgpu_stripes_shutdown(struct vgpu_stripes *stripes);
void vgpu_stripes_abandon(struct vgpu_stripes *stripes);

/* For the sender: the confirmed stripe that is least behind, or null if none is up. */
struct vgpu_stripe *vgpu_stripes_pick(struct vgpu_stripes *stripes, unsigned *number);

/* The peer has shown that it has this one. Null if this side has not. Any thread may call it. */
struct vgpu_stripe *vgpu_stripes_confirm(struct vgpu_stripes *stripes, unsigned number);

/* For the receiver: it waited this long for `size` bytes in the middle of a frame. */
void vgpu_stripes_observe(struct vgpu_stripes *stripes, size_t size, int64_t wait);

/* Whether stripes would speed up what this side has been receiving. */
bool vgpu_stripes_would_help(const struct vgpu_stripes *stripes, int64_t delay);

/* How many to open, once they would help. */
unsigned vgpu_stripes_best_count(int64_t delay);

/* For the heartbeat's thread. Takes over `fd` and `proof`, on failure too, in place of any stripe
 * of that number that is not confirmed. */
VGPU_MUST_CHECK vgpu_status vgpu_stripes_open(struct vgpu_stripes *stripes, unsigned number,
                                              enum vgpu_side side, int fd, SSL *proof);

#endif
