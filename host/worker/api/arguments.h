/* Kernels' arguments, for launches and graph nodes. They arrive as one buffer, in the layout that
 * the driver reported. All of this needs the session's lock. */
#ifndef VGPU_WORKER_API_ARGUMENTS_H
#define VGPU_WORKER_API_ARGUMENTS_H

#include "host/worker/core/handles.h"

/* The two ways in which the driver takes arguments; at most one is set. Both last as long as the
 * job. */
struct vgpu_driver_arguments {
    void **each;
    void **extra;
};

/* `function` may be a kernel. Unless `packed`, it must have been described. */
CUresult vgpu_arguments_unpack(struct vgpu_job *job, CUfunction function, vgpuArguments arguments,
                               bool packed, struct vgpu_driver_arguments *out);

/* The reverse, for arguments that the driver returns. The result is never in the packed form. */
CUresult vgpu_arguments_pack(struct vgpu_job *job, CUfunction function, bool is_kernel,
                             struct vgpu_driver_arguments given, vgpuArguments *out);

/* Makes the array that points at each argument. Leaves `*each` alone if `bytes` is null. */
CUresult vgpu_arguments_split(struct vgpu_job *job, CUfunction function, const char *bytes,
                              size_t size, void ***each);

/* The handle of a function or kernel, or null. */
struct vgpu_handle *vgpu_function_find(struct vgpu_job *job, CUfunction function);

#endif
