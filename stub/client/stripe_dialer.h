/* Opens a session's stripes once they are wanted, and replaces their connections when they break.
 * Each attempt has a thread of its own, so that they overlap and hold up no heartbeat. Private to
 * the reconnect thread. */
#ifndef VGPU_CLIENT_STRIPE_DIALER_H
#define VGPU_CLIENT_STRIPE_DIALER_H

#include <semaphore.h>

#include "stub/client/rejoin.h"

struct vgpu_stripe_attempt {
    struct vgpu_stripe_dialer *owner;
    bool has_thread;
    sem_t has_ended; /* in place of a join, for which an exiting process has no time */
    int64_t next_try, pause;
    int64_t needed_since; /* when an attempt first failed while bytes waited for it; or zero */
    unsigned failed_openings;

    /* The thread's, until it is done. */
    atomic_bool is_done;
    vgpu_status status;
    Vgpu__Purpose purpose;
    struct vgpu_dialer dialer;
    struct vgpu_control_connection connection;
    struct vgpu_heartbeat heartbeat; /* the one to send, and then the answer */
};

struct vgpu_stripe_dialer {
    const struct vgpu_control *control;
    struct vgpu_transport *transport;
    int bell; /* an eventfd that is rung when an attempt is done; not owned */
    unsigned setting, wanted;
    uint32_t attempt_count;
    struct vgpu_stripe_attempt attempts[VGPU_STRIPE_MAX];
};

/* `setting` is VGPU_STRIPES. It borrows `control` and `transport`. */
void vgpu_stripe_dialer_init(struct vgpu_stripe_dialer *stripes, const struct vgpu_control *control,
                             const struct vgpu_dialer *dialer, struct vgpu_transport *transport,
                             unsigned setting, int bell);

/* Waits for the attempts in progress. */
void vgpu_stripe_dialer_fini(struct vgpu_stripe_dialer *stripes);

/* In a forked child. */
void vgpu_stripe_dialer_abandon(struct vgpu_stripe_dialer *stripes);

/* When `step` has work next, unless the bell rings or a heartbeat comes. */
int64_t vgpu_stripe_dialer_deadline(const struct vgpu_stripe_dialer *stripes);

/* Finishes and starts attempts, and never waits. `heard` is the worker's latest heartbeat. The
 * session is over if it fails: VGPU_TIMEOUT means that bytes have waited for a broken stripe for
 * the whole grace period. */
VGPU_MUST_CHECK vgpu_status vgpu_stripe_dialer_step(struct vgpu_stripe_dialer *stripes,
                                                    const struct vgpu_heartbeat *heard,
                                                    int64_t delay);

#endif
