/* A monitoring session: NVML's queries, answered one at a time on a thread of their own. Its worker
 * never loads the CUDA driver. Only the main thread calls these. */
#ifndef VGPU_WORKER_NVML_MONITOR_H
#define VGPU_WORKER_NVML_MONITOR_H

#include "codec/transport/transport.h"
#include "host/common/account.h"
#include "proto/control.pb-c.h"

struct vgpu_monitor;

/* Starts the NVML that dlopen gave, and finds the tenant's devices in it. A monitor lasts as long
 * as the process. */
VGPU_MUST_CHECK vgpu_status vgpu_monitor_create(void *library, const Vgpu__WorkerStart *start,
                                                const struct vgpu_account *account,
                                                struct vgpu_monitor **out,
                                                struct vgpu_error *error);

/* Takes over `transport`. The process ends when that does. */
VGPU_MUST_CHECK vgpu_status vgpu_monitor_start(struct vgpu_monitor *monitor,
                                               struct vgpu_transport *transport);

#endif
