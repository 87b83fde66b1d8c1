/* When each side looks for changes in its twins while work runs. This is pure. */
#ifndef VGPU_CODEC_CUDA_EXCHANGE_H
#define VGPU_CODEC_CUDA_EXCHANGE_H

#include <stdbool.h>

#include "codec/base/clock.h"

enum {
    /* Flags are expected in twins of up to this size. Those are searched first, and most often. */
    VGPU_SMALL_TWIN_MAX = 64 << 10,
    VGPU_SEARCH_BYTES_PER_NANOSECOND = 8, /* roughly, on a CPU */
};

#define VGPU_EXCHANGE_SHORTEST (200 * VGPU_MICROSECOND)
#define VGPU_EXCHANGE_LONGEST (100 * VGPU_MILLISECOND)
#define VGPU_EXCHANGE_DIVISOR 8

/* The pause after a search that took `cost`, when nothing has happened for `quiet`. Searching takes
 * at most a ninth of a core, and in the end a quarter of a percent. */
static inline int64_t vgpu_exchange_pause(int64_t cost, int64_t quiet)
{
    int64_t pause = VGPU_EXCHANGE_SHORTEST + quiet / VGPU_EXCHANGE_DIVISOR;
    int64_t longest = 400 * cost > VGPU_EXCHANGE_LONGEST ? 400 * cost : VGPU_EXCHANGE_LONGEST;
    return pause < 8 * cost ? 8 * cost : pause > longest ? longest : pause;
}

/* One search of the mapped twins. */
struct vgpu_exchange_round {
    bool skips_large; /* twins, unless a small one has changed */
    bool has_found;   /* any change */
    int64_t small_cost, large_cost;
};

struct vgpu_exchange_pace {
    int64_t small_due, large_due;
};

/* After a round. The caller's own pause gives the rest of the small twins' back-off. */
static inline void vgpu_exchange_pace(struct vgpu_exchange_pace *pace,
                                      const struct vgpu_exchange_round *round, int64_t now,
                                      int64_t last_news)
{
    pace->small_due = now + (round->has_found ? round->large_cost : 0) +
                      vgpu_exchange_pause(round->small_cost, 0) - VGPU_EXCHANGE_SHORTEST;
    if (round->has_found || !round->skips_large)
        pace->large_due = now + vgpu_exchange_pause(round->large_cost, now - last_news);
}

#endif
