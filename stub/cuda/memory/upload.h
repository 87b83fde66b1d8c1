/* Sends the program's own bytes to the device, in chunks. Any thread may call these.
 *
 * Into an idle context they go early: the host completes them before it reads any other call, so
 * the context stays idle, and a synchronize after them is free. Behind other work, an asynchronous
 * upload is posted if the worker's staging has room for it. Any other waits once for its stream,
 * as the driver's may, and then flows. */
#ifndef VGPU_STUB_MEMORY_UPLOAD_H
#define VGPU_STUB_MEMORY_UPLOAD_H

#include "stub/cuda/memory/operand.h"

/* Whether an upload could go early now. Nothing queued can then write its source, either. */
bool vgpu_upload_can_go_early(struct vgpu_call *call, const struct vgpu_operand *target,
                              CUstream stream);

/* Gives CUDA_ERROR_NOT_READY if the context is no longer idle. The caller then makes the whole copy
 * in another way. */
CUresult vgpu_upload_early(struct vgpu_call *call, const struct vgpu_operand *target,
                           const struct vgpu_operand *source, CUstream stream);

/* The source has been read by the time that this returns. */
CUresult vgpu_upload(struct vgpu_call *call, const struct vgpu_operand *target,
                     const struct vgpu_operand *source, CUstream stream);

#endif
