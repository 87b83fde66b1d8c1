/* Finds the PTX in whatever a program hands the driver: text, a fatbin, or a fatbin's wrapper. In a
 * dry run, machine code will do where there is no PTX (outline.h). Any thread may call these. */
#ifndef VGPU_SOFTGPU_IMAGE_H
#define VGPU_SOFTGPU_IMAGE_H

#include "host/softgpu/ptx/program.h"

/* `arch` is the device's, as 75. Bare text is checked in full. The PTX of a fatbin has been through
 * NVIDIA's assembler and may be huge, so its functions wait until they are used. */
CUresult soft_image_load(const void *image, unsigned arch, struct vgpu_error *error,
                         struct ptx_program **program);

/* A part, or a file that is not `whole`, is for linking: it may use what it does not define. */
CUresult soft_image_load_part(const void *image, size_t size, unsigned arch,
                              struct vgpu_error *error, struct ptx_program **program);
CUresult soft_image_load_file(const char *path, bool whole, unsigned arch, struct vgpu_error *error,
                              struct ptx_program **program);

#endif
