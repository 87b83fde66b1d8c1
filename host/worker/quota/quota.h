/* The tenant's limits, as its program meets them. All of this needs the session's lock. */
#ifndef VGPU_WORKER_QUOTA_QUOTA_H
#define VGPU_WORKER_QUOTA_QUOTA_H

#include "host/worker/core/job.h"

/* These take a device, or VGPU_ON_HOST. The tenant is over a limit that was lowered. */
uint64_t vgpu_quota_limit(const struct vgpu_session *session, CUdevice device);
bool vgpu_quota_is_exceeded(const struct vgpu_session *session, CUdevice device);

/* Whether devices' memory has a limit. Without one, the worker spares itself some bookkeeping. */
bool vgpu_quota_is_set(const struct vgpu_session *session);

/* After a charge did not fit: goes away to do the next thing that might make room, as a driver does
 * before it gives up. `*tries` starts at zero. When nothing is left to do, it refuses. */
CUresult vgpu_quota_make_room(struct vgpu_job *job, CUdevice device, uint64_t bytes,
                              unsigned *tries);

/* Tells the client why, and gives CUDA_ERROR_OUT_OF_MEMORY. It goes away. */
CUresult vgpu_quota_refuse(struct vgpu_job *job, CUdevice device, uint64_t bytes);

/* Before a call that takes the host's RAM: refuses if the tenant has none left, or less than
 * `bytes`. It may go away. */
CUresult vgpu_quota_expect_ram(struct vgpu_job *job, uint64_t bytes);

/* Gives how far what the driver has taken by itself is past the quota. It goes away. */
uint64_t vgpu_quota_read_meter(struct vgpu_job *job);

/* Catches up with what the driver takes and gives back by itself. It does not go away. */
void vgpu_quota_settle(struct vgpu_job *job);

#endif
