/* For a dry run: what a cubin says of itself, as a program whose kernels do nothing. It has their
 * names, parameters, registers, shared memory, bounds and clusters, and the variables. Any thread
 * may call this. */
#ifndef VGPU_SOFTGPU_IMAGE_OUTLINE_H
#define VGPU_SOFTGPU_IMAGE_OUTLINE_H

#include "host/softgpu/ptx/program.h"

/* `size` is SIZE_MAX if it is not known. */
CUresult soft_outline_create(const void *cubin, size_t size, unsigned arch,
                             struct vgpu_error *error, struct ptx_program **program);

#endif
