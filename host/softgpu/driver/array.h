/* CUDA arrays and mipmapped arrays, whose texels lie in plain rows. Callers hold the driver's lock.
 */
#ifndef VGPU_SOFTGPU_DRIVER_ARRAY_H
#define VGPU_SOFTGPU_DRIVER_ARRAY_H

#include "host/softgpu/driver/context.h"

enum {
    SOFT_ARRAY_1D_MAX = 131072, /* also the width of a 2D one */
    SOFT_ARRAY_2D_MAX = 65536,
    SOFT_ARRAY_3D_MAX = 16384,
    SOFT_LAYER_SIDE_MAX = 32768,
    SOFT_LAYERS_MAX = 2048,
    SOFT_CUBE_LAYERS_MAX = 2046,
    SOFT_MIPMAP_SIDE_MAX = 1 << (SOFT_LEVELS_MAX - 1),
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
    bool is_level;         /* of a mipmapped array, which owns it */
};

/* A mipmapped array, or a plain one seen as a chain of one. */
struct soft_levels {
    struct soft_array *arrays[SOFT_LEVELS_MAX];
    unsigned count;
};

CUresult soft_array_create(const struct soft_context *context, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                           struct soft_array **array);
void soft_array_destroy(struct soft_array *array);

CUresult soft_array_find(CUarray handle, struct soft_array **array);
void soft_arrays_forget(uint64_t context_id);

/* Whether its depth is a third axis, rather than a count of layers or faces. */
static inline bool soft_is_volume(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    return shape->Depth && !(shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP));
}

/* The bytes of one texel. */
CUresult soft_element_size(CUarray_format format, unsigned channels, size_t *size);

/* mipmap.c. `handle` is a CUarray or a CUmipmappedArray, as `type` says. */
CUresult soft_levels_find(CUresourcetype type, void *handle, struct soft_levels *levels);
void soft_mipmaps_forget(uint64_t context_id);

#endif
