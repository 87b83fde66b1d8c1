/* The worker's requests to the daemon for room on the devices (host/common/room.h). These need the
 * session's lock, and may release it; but the two for waking are called without it. */
#ifndef VGPU_WORKER_QUOTA_GRANT_H
#define VGPU_WORKER_QUOTA_GRANT_H

#include "host/worker/core/job.h"

struct vgpu_answer {
    enum vgpu_verdict verdict;
    unsigned place; /* if it is queued */
};

/* Asks to hold `total` bytes of the device. It waits for room that is on its way. The job may be
 * one that queues, and is then to fail: the stub sends it again, and it keeps its place. */
struct vgpu_answer vgpu_grant_ask(struct vgpu_job *job, CUdevice device, uint64_t total);

/* After a job that asked, or whose method allocates. */
void vgpu_grant_end_job(struct vgpu_job *job, CUresult result);

/* Waits until the parked session's footprint is granted, and NVML agrees. Call `end_wake` after the
 * restore. */
void vgpu_grant_await_wake(struct vgpu_job *job);
void vgpu_grant_end_wake(struct vgpu_session *session);

/* What the session could allocate, if idle ones were parked. */
uint64_t vgpu_grant_available(struct vgpu_job *job, CUdevice device);

/* Around a driver call that takes memory before it says how much. `begin` waits for any restore,
 * whose room the call might take. */
void vgpu_grant_begin_taking(struct vgpu_job *job);
void vgpu_grant_end_taking(struct vgpu_job *job);

/* Has the daemon look at the seat. */
void vgpu_grant_notify(void);

#endif
