/* Polling briefly before sleeping. A sleep and a wake cost tens of microseconds, so a short wait is
 * cheaper to spin. The budget shrinks when waits turn out long, and while another process wants the
 * core. One thread at a time. */
#ifndef VGPU_TRANSPORT_SPIN_H
#define VGPU_TRANSPORT_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* All zero is a fresh one. */
struct vgpu_spin {
    int64_t began;   /* zero between waits */
    unsigned shift;  /* how many times the budget has been halved */
    bool has_let_go; /* of its core, in this wait */
    /* After a yield has cost a time slice, it sleeps where it would have yielded. */
    int64_t next_yield, yield_pause;
};

/* Call after each poll that found nothing. False once it is time to sleep. */
bool vgpu_spin_again(struct vgpu_spin *spin);

/* Call when the wait is over, whether or not it spun or slept. */
void vgpu_spin_done(struct vgpu_spin *spin);

#endif
