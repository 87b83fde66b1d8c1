/* Module images. A lane stages one, in pieces or by its digest, and its next load uses it. */
#ifndef VGPU_WORKER_API_IMAGE_H
#define VGPU_WORKER_API_IMAGE_H

#include "host/worker/api/jit.h"
#include "host/worker/core/job.h"

/* A call's JIT options as they arrived, and where its reply takes the logs. */
struct vgpu_jit_call {
    vgpuJitOption *wire;
    unsigned count;
    const char **info_log, **error_log;
};

/* Gives the driver `code`, and stores the new module or library in `*handle`. `bytes` is an
 * estimate of the device memory that it takes. */
typedef CUresult vgpu_image_loader(struct vgpu_job *job, void *handle, const void *code,
                                   const struct vgpu_jit *jit, uint64_t bytes);

/* Checks, loads and frees the lane's image. Needs the session's lock, and releases it. */
CUresult vgpu_image_load(struct vgpu_job *job, vgpu_image_loader *load, void *handle,
                         struct vgpu_jit_call options);

#endif
