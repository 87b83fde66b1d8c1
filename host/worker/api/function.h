/* Looks functions up, and tells the stub what it needs to launch them without asking. */
#ifndef VGPU_WORKER_API_FUNCTION_H
#define VGPU_WORKER_API_FUNCTION_H

#include "host/worker/core/handles.h"
#include "proto/session.h"

/* In the current context. The caller frees `*layout`, which a driver before 12.4 leaves alone. */
CUresult vgpu_function_describe(CUfunction function, bool is_kernel, struct vgpu_layout **layout,
                                vgpuKernelInfo *limits);

#endif
