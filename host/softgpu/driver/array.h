/* CUDA arrays, whose texels lie in plain rows. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_ARRAY_H
#define VGPU_SOFTGPU_DRIVER_ARRAY_H

#include "host/softgpu/driver/context.h"

enum {
    SOFT_ARRAY_1D_MAX = 131072, /* also the width of a 2D one */
    SOFT_ARRAY_2D_MAX = 65536,
    SOFT_ARRAY_3D_MAX = 16384,
    SOFT_LAYER_SIDE_MAX = 32768,
    SOFT_LAYERS_MAX = 2048,
    SOFT_LINEAR_WIDTH_MAX = 1 << 28, /* of textures over other memory, as are the next */
    SOFT_LINEAR_PITCH_MAX = 2097120,
    SOFT_LINEAR_PITCH_ALIGN = 32,
};

struct soft_array {
    CUarray handle;
    struct soft_owner owner;
    CUDA_ARRAY3D_DESCRIPTOR descriptor;
    uint64_t base, region_id;
    size_t element, pitch; /* in bytes */
    size_t rows, slices;   /* at least 1 */
};

CUresult soft_array_find(CUarray handle, struct soft_array **array);
void soft_arrays_forget(uint64_t context_id);

/* The bytes of one texel. */
CUresult soft_element_size(CUarray_format format, unsigned channels, size_t *size);

/* texture.c. Texture and surface objects. */
bool soft_texture_view(uint64_t context_id, uint64_t object, struct soft_texels *texels);
void soft_textures_forget(uint64_t context_id);

#endif
