/* The process's monitoring sessions, one for each host, which last from the first nvmlInit to the
 * last nvmlShutdown. Any thread may call these. Queries run one at a time, and none waits for a
 * GPU.
 *
 * The host keeps nothing for such a session, so a new one can replace it at any time. That is
 * how a forked child, and a monitor that outlives its host's restart, go on working. */
#ifndef VGPU_NVML_SESSION_H
#define VGPU_NVML_SESSION_H

#include "proto/monitor.h"

struct vgpu_nvml_message {
    const void *bytes;
    size_t size;
};

bool vgpu_nvml_is_initialized(void);
unsigned vgpu_nvml_host_count(void);

/* These are counted. A failure to connect has been logged. */
nvmlReturn_t vgpu_nvml_acquire(void);
nvmlReturn_t vgpu_nvml_release(void);

/* Asks the host of that index. The answer is put in `arena`. */
nvmlReturn_t vgpu_nvml_exchange(unsigned index, uint16_t method, struct vgpu_nvml_message question,
                                struct vgpu_arena *arena, struct vgpu_nvml_message *answer);

#endif
