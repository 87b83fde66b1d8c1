/* A kernel's arguments as one buffer, for launches and for graph nodes. */
#ifndef VGPU_STUB_API_ARGUMENTS_H
#define VGPU_STUB_API_ARGUMENTS_H

#include "stub/cuda/api/kernel_info.h"

/* From whichever of `each` and `extra` the program gave; `packed` says that it was `extra`. The
 * bytes are null if it gave neither, and last as long as the call. Twins that they point into are
 * mapped. */
CUresult vgpu_arguments_pack(struct vgpu_call *call, const struct vgpu_kernel_info *info,
                             void **each, void **extra, vgpuArguments *out, int *packed);

#endif
