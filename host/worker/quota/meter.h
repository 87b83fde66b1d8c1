/* Charges the device memory that the driver takes by itself: for streams, events, executable graphs
 * and code that it loads late. No CUDA call says how much that is, but NVML knows what each process
 * holds. A thread asks it, while there is a limit. */
#ifndef VGPU_WORKER_QUOTA_METER_H
#define VGPU_WORKER_QUOTA_METER_H

#include "host/worker/core/session.h"

/* Before the sandbox, whose user may be unable to open the library. A failure shows in `init`. */
void vgpu_meter_load(const char *nvml);

VGPU_MUST_CHECK vgpu_status vgpu_meter_start(struct vgpu_session *session);

/* Reads NVML at once, if there is a limit, and returns by how much the session exceeds it. It
 * may block, so call it without the session's lock. */
uint64_t vgpu_meter_update(struct vgpu_session *session);

/* Waits for a reading that began before `is_driver_locked` was set. None begins after. */
void vgpu_meter_await(struct vgpu_session *session);

/* What NVML says is free on the device, or VGPU_NO_READING. Any thread may call this. */
uint64_t vgpu_meter_unused(const char *uuid);

/* `read` follows `init` or `unused`, and gives what this process holds, not counting managed
 * memory. */
VGPU_MUST_CHECK vgpu_status vgpu_meter_init(struct vgpu_error *error);
bool vgpu_meter_read(const char *uuid, uint64_t *bytes);

#endif
