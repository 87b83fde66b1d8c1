/* The counts behind VGPU_STATS. Without that setting, nothing is counted. */
#ifndef VGPU_STUB_STATS_H
#define VGPU_STUB_STATS_H

#include "stub/cuda/call.h"

/* Once, after the settings are loaded. */
void vgpu_stats_start(void);

/* Any thread, at the end of each call. */
void vgpu_stats_add(const struct vgpu_call *call);

void vgpu_stats_write(void);

#endif
