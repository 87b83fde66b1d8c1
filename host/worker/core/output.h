/* What kernels print. The driver writes it to this process's standard output and error, so those
 * are files in memory, whose contents go to the client. The log keeps descriptor 2. */
#ifndef VGPU_WORKER_CORE_OUTPUT_H
#define VGPU_WORKER_CORE_OUTPUT_H

#include "host/worker/core/job.h"

/* Once, after the driver has started, and while it is idle. */
VGPU_MUST_CHECK vgpu_status vgpu_output_capture(void);

/* Sends new output. Needs the session's lock, and may release it. Without `thoroughly`, which costs
 * system calls, it misses output that begins with 64 zero bytes. */
void vgpu_output_forward(struct vgpu_job *job, bool thoroughly);
/* The same, thoroughly, for a thread that holds neither that lock nor the queue. */
void vgpu_output_forward_unlocked(struct vgpu_job *job);

#endif
