/* Tells the program why the device refused or ended a kernel, from the driver's log of errors. The
 * session's lock guards all of it. */
#ifndef VGPU_WORKER_CORE_DRIVER_LOG_H
#define VGPU_WORKER_CORE_DRIVER_LOG_H

#include "host/worker/core/job.h"

enum {
    VGPU_REASON_MAX = 16,      /* in a session */
    VGPU_FAULT_REASON_MAX = 2, /* beyond those, since a fault matters most and comes last */
    VGPU_REASON_BYTES = 800,
};

struct vgpu_driver_log {
    CUlogIterator next; /* the worker's own, so the program's is not moved */
    size_t shown_count;
    char shown[VGPU_REASON_MAX + VGPU_FAULT_REASON_MAX][VGPU_REASON_BYTES];
};

/* For every job that fails. May release the lock. */
void vgpu_driver_log_explain(struct vgpu_job *job, CUresult result);

/* Around calls that the program has not made, and may never make: it is told of no failure of
 * theirs. Both need the lock. */
void vgpu_driver_log_mute(void);
void vgpu_driver_log_unmute(struct vgpu_job *job);

/* For queries, which may have met a kernel's fault: the program still needs its reason. */
void vgpu_driver_log_unmute_keeping_place(void);

#endif
