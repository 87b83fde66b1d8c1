/* Arrays of floats in which each texel tells where it is. */
#ifndef VGPU_TESTS_CUDA_ARRAYS_H
#define VGPU_TESTS_CUDA_ARRAYS_H

#include "tests/cuda/support/cases.h"

#define SAME_FLOAT(found, expected)                                                                \
    do {                                                                                           \
        double found_ = (found), expected_ = (expected);                                           \
        EXPECT(found_ == expected_, "%s is %g, not %g", #found, found_, expected_);                \
    } while (0)

static inline CUDA_ARRAY3D_DESCRIPTOR floats(size_t width, size_t height, size_t depth,
                                             unsigned flags)
{
    return (CUDA_ARRAY3D_DESCRIPTOR){width, height, depth, CU_AD_FORMAT_FLOAT, 1, flags};
}

/* The digits of a texel are `mark`, z, y and x. */
static inline CUarray numbered(CUarray array, unsigned mark)
{
    CUDA_ARRAY3D_DESCRIPTOR shape;
    CHECK(cuArray3DGetDescriptor(&shape, array));
    size_t width = shape.Width, height = shape.Height ? shape.Height : 1,
           depth = shape.Depth ? shape.Depth : 1;
    float *texels = malloc(width * height * depth * sizeof *texels);
    for (size_t i = 0; i < width * height * depth; i++) {
        size_t number =
            1000 * mark + i / width / height * 100 + i / width % height * 10 + i % width;
        texels[i] = (float)number;
    }
    CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                          .srcHost = texels,
                          .srcPitch = width * sizeof *texels,
                          .srcHeight = height,
                          .dstMemoryType = CU_MEMORYTYPE_ARRAY,
                          .dstArray = array,
                          .WidthInBytes = width * sizeof *texels,
                          .Height = height,
                          .Depth = depth};
    CHECK(cuMemcpy3D(&copy));
    free(texels);
    return array;
}

static inline CUarray new_array(CUDA_ARRAY3D_DESCRIPTOR shape)
{
    CUarray array;
    CHECK(cuArray3DCreate(&array, &shape));
    return array;
}

static inline CUarray level_of(CUmipmappedArray mipmap, unsigned level)
{
    CUarray array;
    CHECK(cuMipmappedArrayGetLevel(&array, mipmap, level));
    return array;
}

/* Each level's mark is its number. */
static inline CUmipmappedArray numbered_mipmap(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned levels)
{
    CUmipmappedArray mipmap;
    CHECK(cuMipmappedArrayCreate(&mipmap, &shape, levels));
    for (unsigned level = 0; level < levels; level++)
        numbered(level_of(mipmap, level), level);
    return mipmap;
}

static inline float float_at(const float *on_device)
{
    float value;
    gpu_download(&value, on_device, sizeof value);
    return value;
}

#endif
