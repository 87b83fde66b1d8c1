/* Clears device memory before the program gets it, if the host is configured to. Clearing it when
 * it is freed would not do, since a worker can die first. These need the session's lock, and
 * release it. */
#ifndef VGPU_WORKER_MEMORY_ZERO_H
#define VGPU_WORKER_MEMORY_ZERO_H

#include "host/worker/core/job.h"

/* These are complete when they return, and use none of the program's streams. */
CUresult vgpu_zero_range(struct vgpu_job *job, CUdevice device, struct vgpu_window span);
CUresult vgpu_zero_array(struct vgpu_job *job, CUdevice device, CUarray array);

/* Whatever the host's setting, so that the client's copy need not be sent. */
CUresult vgpu_zero_managed(struct vgpu_job *job, CUdevice device, struct vgpu_window span);

/* In the order of the stream that the job names, in which it was just allocated from `pool`. */
CUresult vgpu_zero_pooled(struct vgpu_job *job, CUmemoryPool pool, CUdevice device,
                          struct vgpu_window span, CUstream stream);

#endif
