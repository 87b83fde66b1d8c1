/* Texture and surface objects. One holds no memory: a kernel that reads freed texels faults.
 * Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_TEXTURE_H
#define VGPU_SOFTGPU_DRIVER_TEXTURE_H

#include "host/softgpu/driver/context.h"

bool soft_texture_view(uint64_t context_id, uint64_t object, struct soft_texels *texels);
void soft_textures_forget(uint64_t context_id);

/* texels.c. A surface has no `sampling`. The second applies a view to what the first gave. */
CUresult soft_texels_describe(const CUDA_RESOURCE_DESC *resource, const CUDA_TEXTURE_DESC *sampling,
                              struct soft_texels *texels);
CUresult soft_texels_narrow(const CUDA_RESOURCE_DESC *resource, const CUDA_RESOURCE_VIEW_DESC *view,
                            struct soft_texels *texels);

#endif
