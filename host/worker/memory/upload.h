/* The chunks of a long upload after its first. They pass through the context's bounce buffer, so
 * that the device copies one while the next arrives. All of this needs the queue and the session's
 * lock. */
#ifndef VGPU_WORKER_MEMORY_UPLOAD_H
#define VGPU_WORKER_MEMORY_UPLOAD_H

#include "host/worker/core/job.h"

/* After the first chunk, while its caller still waits: picks the stream for the rest. Goes away. */
CUresult vgpu_upload_prepare(struct vgpu_job *job);

/* Sees through a chunk that its own frame left on its way. It is due before any other kind of call,
 * which must come after that chunk, and may free its target or the bounce buffer. */
void vgpu_upload_settle(struct vgpu_job *job);

#endif
