/* Checks the descriptions of a texture or surface, and turns them into what the engine reads. */
#include <string.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/texture.h"

enum {
    SAMPLING_FLAGS = CU_TRSF_READ_AS_INTEGER | CU_TRSF_NORMALIZED_COORDINATES | CU_TRSF_SRGB |
                     CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION | CU_TRSF_SEAMLESS_CUBEMAP,
};

static CUresult set_format(struct soft_texels *texels, CUarray_format format, unsigned channels)
{
    size_t element;
    SOFT_TRY(soft_element_size(format, channels, &element));
    texels->format = format;
    texels->channels = channels;
    texels->element = (unsigned)element;
    return CUDA_SUCCESS;
}

static CUresult find_levels(const CUDA_RESOURCE_DESC *resource, struct soft_levels *levels)
{
    return soft_levels_find(resource->resType,
                            resource->resType == CU_RESOURCE_TYPE_ARRAY
                                ? (void *)resource->res.array.hArray
                                : (void *)resource->res.mipmap.hMipmappedArray,
                            levels);
}

static CUresult make_seamless(CUDA_TEXTURE_DESC *sampling, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    SOFT_REQUIRE(shape->Flags & CUDA_ARRAY3D_CUBEMAP);
    if (sampling->filterMode == CU_TR_FILTER_MODE_LINEAR)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "filtering across a cubemap's seams needs a real GPU");
    sampling->addressMode[0] = sampling->addressMode[1] = CU_TR_ADDRESS_MODE_CLAMP;
    return CUDA_SUCCESS;
}

static CUresult over_arrays(struct soft_texels *texels, const CUDA_RESOURCE_DESC *resource)
{
    struct soft_levels levels;
    SOFT_TRY(find_levels(resource, &levels));
    const CUDA_ARRAY3D_DESCRIPTOR *shape = &levels.arrays[0]->descriptor;
    SOFT_REQUIRE(!texels->is_surface || shape->Flags & CUDA_ARRAY3D_SURFACE_LDST);
    if (texels->sampling.flags & CU_TRSF_SEAMLESS_CUBEMAP)
        SOFT_TRY(make_seamless(&texels->sampling, shape));
    texels->level_count = levels.count;
    for (unsigned i = 0; i < levels.count; i++) {
        const struct soft_array *array = levels.arrays[i];
        texels->levels[i] = (struct soft_level){
            array->base,
            array->pitch,
            array->pitch * array->rows,
            {(uint32_t)array->descriptor.Width, (uint32_t)array->rows, (uint32_t)array->slices}};
    }
    texels->axes = soft_is_volume(shape) ? 3 : shape->Height ? 2 : 1;
    return set_format(texels, shape->Format, shape->NumChannels);
}

static CUresult over_memory(struct soft_texels *texels, uint64_t base, size_t width, size_t height,
                            size_t pitch)
{
    SOFT_WITH_REGION(region, base);
    SOFT_REQUIRE(
        width && height && base % SOFT_PITCH_ALIGN == 0 && region &&
        !(texels->sampling.flags & CU_TRSF_SEAMLESS_CUBEMAP) &&
        soft_region_allows(region, base, (height - 1) * pitch + width * texels->element, false));
    texels->level_count = 1;
    texels->levels[0] = (struct soft_level){base, pitch, 0, {(uint32_t)width, (uint32_t)height, 1}};
    return CUDA_SUCCESS;
}

/* Linear memory ignores the address and filter modes, and reads as 0 outside. */
static CUresult over_linear(struct soft_texels *texels, const CUDA_RESOURCE_DESC *resource)
{
    SOFT_TRY(set_format(texels, resource->res.linear.format, resource->res.linear.numChannels));
    size_t width = resource->res.linear.sizeInBytes / texels->element;
    SOFT_REQUIRE(width <= SOFT_LINEAR_WIDTH_MAX);
    texels->axes = 1;
    texels->sampling =
        (CUDA_TEXTURE_DESC){.addressMode = {CU_TR_ADDRESS_MODE_BORDER},
                            .flags = texels->sampling.flags & CU_TRSF_READ_AS_INTEGER};
    return over_memory(texels, resource->res.linear.devPtr, width, 1, 0);
}

static CUresult over_pitched(struct soft_texels *texels, const CUDA_RESOURCE_DESC *resource)
{
    size_t width = resource->res.pitch2D.width, height = resource->res.pitch2D.height;
    size_t pitch = resource->res.pitch2D.pitchInBytes;
    SOFT_TRY(set_format(texels, resource->res.pitch2D.format, resource->res.pitch2D.numChannels));
    texels->axes = 2;
    SOFT_REQUIRE(width <= SOFT_ARRAY_1D_MAX && height <= SOFT_ARRAY_2D_MAX &&
                 pitch <= SOFT_LINEAR_PITCH_MAX && pitch % SOFT_LINEAR_PITCH_ALIGN == 0 &&
                 width * texels->element <= pitch);
    return over_memory(texels, resource->res.pitch2D.devPtr, width, height, pitch);
}

static CUresult check_sampling(const CUDA_TEXTURE_DESC *sampling)
{
    SOFT_REQUIRE(sampling->filterMode <= CU_TR_FILTER_MODE_LINEAR &&
                 sampling->mipmapFilterMode <= CU_TR_FILTER_MODE_LINEAR &&
                 !(sampling->flags & ~(unsigned)SAMPLING_FLAGS));
    for (int axis = 0; axis < 3; axis++)
        SOFT_REQUIRE(sampling->addressMode[axis] <= CU_TR_ADDRESS_MODE_BORDER);
    if (sampling->flags & CU_TRSF_SRGB)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, "sRGB textures need a real GPU");
    return CUDA_SUCCESS;
}

CUresult soft_texels_describe(const CUDA_RESOURCE_DESC *resource, const CUDA_TEXTURE_DESC *sampling,
                              struct soft_texels *texels)
{
    *texels = (struct soft_texels){.is_surface = !sampling};
    SOFT_REQUIRE(resource->flags == 0 && (sampling || resource->resType == CU_RESOURCE_TYPE_ARRAY));
    if (sampling) {
        SOFT_TRY(check_sampling(sampling));
        texels->sampling = *sampling;
    }
    if (resource->resType == CU_RESOURCE_TYPE_LINEAR)
        return over_linear(texels, resource);
    if (resource->resType == CU_RESOURCE_TYPE_PITCH2D)
        return over_pitched(texels, resource);
    return over_arrays(texels, resource);
}

/* The plain formats come in threes, of one, two and four channels. */
static CUresult reinterpret(struct soft_texels *texels, CUresourceViewFormat format)
{
    static const CUarray_format FORMATS[] = {CU_AD_FORMAT_UNSIGNED_INT8,  CU_AD_FORMAT_SIGNED_INT8,
                                             CU_AD_FORMAT_UNSIGNED_INT16, CU_AD_FORMAT_SIGNED_INT16,
                                             CU_AD_FORMAT_UNSIGNED_INT32, CU_AD_FORMAT_SIGNED_INT32,
                                             CU_AD_FORMAT_HALF,           CU_AD_FORMAT_FLOAT};
    if (format == CU_RES_VIEW_FORMAT_NONE)
        return CUDA_SUCCESS;
    SOFT_REQUIRE(format <= CU_RES_VIEW_FORMAT_UNSIGNED_BC7);
    if (format > CU_RES_VIEW_FORMAT_FLOAT_4X32)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, "block compression needs a real GPU");
    unsigned element = texels->element, index = format - CU_RES_VIEW_FORMAT_UINT_1X8;
    SOFT_TRY(set_format(texels, FORMATS[index / 3], 1U << index % 3));
    SOFT_REQUIRE(texels->element == element);
    return CUDA_SUCCESS;
}

CUresult soft_texels_narrow(const CUDA_RESOURCE_DESC *resource, const CUDA_RESOURCE_VIEW_DESC *view,
                            struct soft_texels *texels)
{
    struct soft_levels levels;
    SOFT_TRY(find_levels(resource, &levels));
    SOFT_TRY(reinterpret(texels, view->format));
    const CUDA_ARRAY3D_DESCRIPTOR *shape = &levels.arrays[0]->descriptor;
    bool layered = shape->Flags & CUDA_ARRAY3D_LAYERED;
    SOFT_REQUIRE(view->width == shape->Width && view->height == shape->Height &&
                 view->depth == shape->Depth && view->firstMipmapLevel <= view->lastMipmapLevel &&
                 view->lastMipmapLevel < levels.count && view->firstLayer <= view->lastLayer &&
                 view->lastLayer < (layered ? shape->Depth : 1));
    texels->level_count = view->lastMipmapLevel - view->firstMipmapLevel + 1;
    memmove(texels->levels, texels->levels + view->firstMipmapLevel,
            texels->level_count * sizeof *texels->levels);
    for (unsigned i = 0; layered && i < texels->level_count; i++) {
        texels->levels[i].base += view->firstLayer * texels->levels[i].slice;
        texels->levels[i].size[2] = view->lastLayer - view->firstLayer + 1;
    }
    return CUDA_SUCCESS;
}
