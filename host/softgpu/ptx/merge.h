/* Links PTX modules by joining their texts. Any thread may call this. */
#ifndef VGPU_SOFTGPU_PTX_MERGE_H
#define VGPU_SOFTGPU_PTX_MERGE_H

#include "host/softgpu/ptx/program.h"

/* Gives one module's text, from malloc. Private names that would clash get a suffix, and a weak
 * definition gives way to a strong or an earlier one. Loading the text finds what is still wrong.
 */
CUresult ptx_merge(struct ptx_program *const *programs, size_t count, struct vgpu_error *error,
                   char **text);

#endif
