/* The log of the host's driver. The driver runs a program's logger inside the call that failed.
 * Here its lines arrive before that call's reply, and are run as the call ends. Any thread may call
 * these. */
#ifndef VGPU_STUB_API_DRIVER_LOG_H
#define VGPU_STUB_API_DRIVER_LOG_H

#include "stub/cuda/core/process.h"

/* False for want of memory. */
bool vgpu_driver_log_init(struct vgpu_host *host);

/* For the channel's reader. As in the driver's own log, what does not fit is lost. */
void vgpu_driver_log_receive(struct vgpu_host *host, uint64_t logger, CUlogLevel level,
                             const void *text, size_t size);

void vgpu_driver_log_run(struct vgpu_host *host);

#endif
