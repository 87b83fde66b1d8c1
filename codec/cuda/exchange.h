/* When each side looks for changes in its twins while work runs. This is pure. */
#ifndef VGPU_CODEC_CUDA_EXCHANGE_H
#define VGPU_CODEC_CUDA_EXCHANGE_H

#include "codec/base/clock.h"

enum {
    /* Flags are expected in twins of up to this size. Those are searched first, and most often. */
    VGPU_SMALL_TWIN_MAX = 64 << 10
};

#define VGPU_EXCHANGE_SHORTEST (200 * VGPU_MICROSECOND)
#define VGPU_EXCHANGE_LONGEST (20 * VGPU_MILLISECOND)
#define VGPU_EXCHANGE_DIVISOR 32

/* The pause after a search that took `cost`, when nothing has happened for `quiet`. Searching takes
 * at most a ninth of a core, and in the end a quarter of a percent. */
static inline int64_t vgpu_exchange_pause(int64_t cost, int64_t quiet)
{
    int64_t pause = VGPU_EXCHANGE_SHORTEST + quiet / VGPU_EXCHANGE_DIVISOR;
    int64_t longest = 400 * cost > VGPU_EXCHANGE_LONGEST ? 400 * cost : VGPU_EXCHANGE_LONGEST;
    return pause < 8 * cost ? 8 * cost : pause > longest ? longest : pause;
}

#endif
