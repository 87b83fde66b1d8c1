#include "codec/transport/spin.h"

#include <sched.h>

#include "codec/base/clock.h"

#define BUDGET (160 * VGPU_MICROSECOND)
/* Past this the peer may be waiting for this very core, so each poll yields it. */
#define YIELD_AFTER (4 * VGPU_MICROSECOND)
/* A wait this short, with the wake-up's own delay in it, would have been worth spinning for. */
#define SHORT_WAIT (2 * BUDGET)
/* A yield this long gave a busy process its whole time slice, which Linux makes at least 0.7 ms. A
 * sleeper would have had the core back as soon as it was woken. */
#define LOST_SLICE (500 * VGPU_MICROSECOND)
#define SHORTEST_YIELD_PAUSE VGPU_MILLISECOND
#define LONGEST_YIELD_PAUSE (256 * VGPU_MILLISECOND)
/* A slice that is lost this soon after yielding began again was lost to the same process. */
#define RELAPSE (10 * VGPU_MILLISECOND)

enum {
    SHIFT_MAX = 6
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void yield(struct vgpu_spin *spin, int64_t before)
{
    sched_yield();
    int64_t after = vgpu_now();
    if (after - before < LOST_SLICE)
        return;
    if (before - spin->next_yield > RELAPSE)
        spin->yield_pause = SHORTEST_YIELD_PAUSE;
    else if (spin->yield_pause < LONGEST_YIELD_PAUSE)
        spin->yield_pause *= 4;
    spin->next_yield = after + spin->yield_pause;
}

bool vgpu_spin_again(struct vgpu_spin *spin)
{
    int64_t now = vgpu_now();
    if (!spin->began)
        spin->began = now;
    bool is_spent = now - spin->began > BUDGET >> spin->shift;
    spin->has_let_go = is_spent || now - spin->began > YIELD_AFTER;
    if (is_spent || (spin->has_let_go && now < spin->next_yield))
        return false;
    if (spin->has_let_go)
        yield(spin, now);
    else
        relax();
    return true;
}

void vgpu_spin_done(struct vgpu_spin *spin)
{
    if (!spin->began)
        return;
    /* The clock is spared where it would be a fair part of the wait. */
    if (!spin->has_let_go || vgpu_now() - spin->began < SHORT_WAIT)
        spin->shift = 0;
    else if (spin->shift < SHIFT_MAX)
        spin->shift++;
    spin->began = 0;
}
