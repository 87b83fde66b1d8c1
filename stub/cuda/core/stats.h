/* The counts behind VGPU_STATS and VGPU_SUMMARY. Without either, nothing is counted. */
#ifndef VGPU_STUB_CORE_STATS_H
#define VGPU_STUB_CORE_STATS_H

#include "stub/cuda/core/call.h"

/* Once, after the settings are loaded. */
void vgpu_stats_start(void);

static inline bool vgpu_stats_are_kept(void)
{
    return atomic_load_explicit(&vgpu_process.keeps_stats, memory_order_relaxed);
}

/* Any thread, at the end of each call. */
void vgpu_stats_add(const struct vgpu_call *call);

void vgpu_stats_write(void);

#endif
