/* The counts behind VGPU_STATS and VGPU_SUMMARY. Without either or VGPU_TRACE, nothing is counted.
 */
#ifndef VGPU_STUB_CORE_STATS_H
#define VGPU_STUB_CORE_STATS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum vgpu_function {
#define VGPU_SERVED(name) VGPU_FUNCTION_##name,
#include "proto/stub_functions.inc"
#undef VGPU_SERVED
    VGPU_FUNCTION_COUNT
};

extern const char *const vgpu_function_names[VGPU_FUNCTION_COUNT];

/* What a call has cost so far. */
struct vgpu_cost {
    uint32_t posts, round_trips, cache_hits;
    uint64_t bytes_sent, bytes_received;
    int64_t waited; /* only if it is being counted */
};

extern atomic_bool vgpu_keeps_stats;

/* Once, after the settings are loaded. */
void vgpu_stats_start(void);

static inline bool vgpu_stats_are_kept(void)
{
    return atomic_load_explicit(&vgpu_keeps_stats, memory_order_relaxed);
}

/* Any thread, at the end of each call. An inner one adds its cost, but is not counted. */
void vgpu_stats_add(enum vgpu_function function, bool is_inner, const struct vgpu_cost *cost);

void vgpu_stats_write(void);

#endif
