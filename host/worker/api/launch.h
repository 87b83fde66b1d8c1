/* Kernels' arguments, for launches and for graph nodes. Needs the session's lock. */
#ifndef VGPU_WORKER_API_LAUNCH_H
#define VGPU_WORKER_API_LAUNCH_H

#include "host/worker/core/job.h"

/* The two ways in which the driver takes arguments; at most one is set. Both last as the job does.
 */
struct vgpu_given {
    void **each;
    void **extra;
};

/* `function` may be a kernel. Unless `packed`, it must have been described. */
CUresult vgpu_arguments_unpack(struct vgpu_job *job, CUfunction function, vgpuArguments arguments,
                               bool packed, struct vgpu_given *out);

/* The other way, for what the driver gives back. The result is never in the packed form. */
CUresult vgpu_arguments_pack(struct vgpu_job *job, CUfunction function, bool is_kernel,
                             struct vgpu_given given, vgpuArguments *out);

#endif
