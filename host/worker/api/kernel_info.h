/* What the stub needs to launch a function without waiting: its parameter layout and limits. */
#ifndef VGPU_WORKER_API_KERNEL_INFO_H
#define VGPU_WORKER_API_KERNEL_INFO_H

#include "host/worker/core/handles.h"
#include "proto/session.h"

/* In the current context. The caller frees `*layout`, which a driver before 12.4 leaves alone. */
CUresult vgpu_function_read_layout(CUfunction function, bool is_kernel,
                                   struct vgpu_layout **layout);

/* Describes the function or kernel with this id, or a kernel that has none yet, for zero. The
 * layout stays with the handles, since the worker needs it to find each argument in a launch's
 * bytes. Releases the session's lock. */
CUresult vgpu_kernel_info_read(struct vgpu_job *job, uint64_t id, CUfunction code,
                               vgpuKernelInfo *out);

/* For a function that a lookup has just returned. The lookup stands even if this fails, since the
 * first launch then asks again and gets the error. */
CUresult vgpu_kernel_info_add(struct vgpu_job *job, const CUfunction *function,
                              vgpuKernelInfo *info);

/* Replaces the layout of the function or kernel with this id, if both exist, with a copy. */
CUresult vgpu_layout_give(struct vgpu_job *job, uint64_t id, const struct vgpu_layout *layout);

#endif
