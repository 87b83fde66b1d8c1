/* Texture and surface objects. One holds no memory: a kernel that reads freed texels faults. */
#include <stdlib.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/stream.h"

enum {
    SAMPLING_FLAGS = CU_TRSF_READ_AS_INTEGER | CU_TRSF_NORMALIZED_COORDINATES | CU_TRSF_SRGB |
                     CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION | CU_TRSF_SEAMLESS_CUBEMAP,
};

struct object {
    void *handle;
    struct soft_owner owner;
    CUDA_RESOURCE_DESC resource;
    CUDA_TEXTURE_DESC sampling; /* as it was given */
    struct soft_texels texels;
};

static void destroy(struct object *object)
{
    soft_handle_close(object->texels.is_surface ? SOFT_SURFACE : SOFT_TEXTURE, object->handle);
    free(object);
}

void soft_textures_forget(uint64_t context_id)
{
    for (enum soft_kind kind = SOFT_TEXTURE; kind <= SOFT_SURFACE; kind++) {
        uint32_t cursor = 0;
        for (struct object *object; (object = soft_handle_next(kind, &cursor));)
            if (object->owner.id == context_id)
                destroy(object);
    }
}

bool soft_texture_view(uint64_t context_id, uint64_t object, struct soft_texels *texels)
{
    const struct object *found = soft_handle_find(SOFT_TEXTURE, soft_pointer(object));
    if (!found)
        found = soft_handle_find(SOFT_SURFACE, soft_pointer(object));
    if (!found || found->owner.id != context_id)
        return false;
    *texels = found->texels;
    return true;
}

static CUresult set_format(struct soft_texels *texels, CUarray_format format, unsigned channels)
{
    size_t element;
    SOFT_TRY(soft_element_size(format, channels, &element));
    texels->format = format;
    texels->channels = channels;
    texels->element = (unsigned)element;
    return CUDA_SUCCESS;
}

static CUresult over_array(struct soft_texels *texels, CUarray handle)
{
    struct soft_array *array;
    SOFT_TRY(soft_array_find(handle, &array));
    const CUDA_ARRAY3D_DESCRIPTOR *shape = &array->descriptor;
    SOFT_REQUIRE(!texels->is_surface || shape->Flags & CUDA_ARRAY3D_SURFACE_LDST);
    texels->base = array->base;
    texels->pitch = array->pitch;
    texels->slice = array->pitch * array->rows;
    texels->size[0] = (uint32_t)shape->Width;
    texels->size[1] = (uint32_t)array->rows;
    texels->size[2] = (uint32_t)array->slices;
    texels->axes = shape->Depth && !(shape->Flags & CUDA_ARRAY3D_LAYERED) ? 3
                   : shape->Height                                        ? 2
                                                                          : 1;
    return set_format(texels, shape->Format, shape->NumChannels);
}

static CUresult over_memory(struct soft_texels *texels, uint64_t base, size_t width, size_t height)
{
    SOFT_WITH_REGION(region, base);
    SOFT_REQUIRE(width && height && base % SOFT_PITCH_ALIGN == 0 && region &&
                 soft_region_allows(region, base,
                                    (height - 1) * texels->pitch + width * texels->element, false));
    texels->base = base;
    texels->size[0] = (uint32_t)width;
    texels->size[1] = (uint32_t)height;
    texels->size[2] = 1;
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
    return over_memory(texels, resource->res.linear.devPtr, width, 1);
}

static CUresult over_pitched(struct soft_texels *texels, const CUDA_RESOURCE_DESC *resource)
{
    size_t width = resource->res.pitch2D.width, height = resource->res.pitch2D.height;
    SOFT_TRY(set_format(texels, resource->res.pitch2D.format, resource->res.pitch2D.numChannels));
    texels->axes = 2;
    texels->pitch = resource->res.pitch2D.pitchInBytes;
    SOFT_REQUIRE(width <= SOFT_ARRAY_1D_MAX && height <= SOFT_ARRAY_2D_MAX &&
                 texels->pitch <= SOFT_LINEAR_PITCH_MAX &&
                 texels->pitch % SOFT_LINEAR_PITCH_ALIGN == 0 &&
                 width * texels->element <= texels->pitch);
    return over_memory(texels, resource->res.pitch2D.devPtr, width, height);
}

/* A surface has no `sampling`. */
static CUresult create(const struct soft_context *context, const CUDA_RESOURCE_DESC *resource,
                       const CUDA_TEXTURE_DESC *sampling, unsigned long long *handle)
{
    SOFT_REQUIRE(handle && resource && resource->flags == 0);
    struct object made = {
        .owner = context->owner, .resource = *resource, .texels.is_surface = !sampling};
    if (sampling)
        made.texels.sampling = made.sampling = *sampling;
    if (resource->resType == CU_RESOURCE_TYPE_ARRAY)
        SOFT_TRY(over_array(&made.texels, resource->res.array.hArray));
    else if (sampling && resource->resType == CU_RESOURCE_TYPE_LINEAR)
        SOFT_TRY(over_linear(&made.texels, resource));
    else if (sampling && resource->resType == CU_RESOURCE_TYPE_PITCH2D)
        SOFT_TRY(over_pitched(&made.texels, resource));
    else
        return CUDA_ERROR_INVALID_VALUE;
    struct object *object = malloc(sizeof *object);
    made.handle = soft_handle_open(sampling ? SOFT_TEXTURE : SOFT_SURFACE, object);
    if (!object || !made.handle) {
        free(object);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *object = made;
    *handle = (uintptr_t)made.handle;
    return CUDA_SUCCESS;
}

CUresult cuTexObjectCreate(CUtexObject *pTexObject, const CUDA_RESOURCE_DESC *pResDesc,
                           const CUDA_TEXTURE_DESC *pTexDesc,
                           const CUDA_RESOURCE_VIEW_DESC *pResViewDesc)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pTexDesc && pTexDesc->filterMode <= CU_TR_FILTER_MODE_LINEAR &&
                 !(pTexDesc->flags & ~(unsigned)SAMPLING_FLAGS));
    for (int axis = 0; axis < 3; axis++)
        SOFT_REQUIRE(pTexDesc->addressMode[axis] <= CU_TR_ADDRESS_MODE_BORDER);
    if (pResViewDesc || pTexDesc->flags & CU_TRSF_SRGB)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "cuTexObjectCreate: resource views and sRGB need a real GPU");
    return create(context, pResDesc, pTexDesc, pTexObject);
}

CUresult cuSurfObjectCreate(CUsurfObject *pSurfObject, const CUDA_RESOURCE_DESC *pResDesc)
{
    SOFT_ENTER_CONTEXT(context);
    return create(context, pResDesc, NULL, pSurfObject);
}

/* Kernels that were launched before may still need it. */
static CUresult retire(enum soft_kind kind, uint64_t handle)
{
    struct object *object = soft_handle_find(kind, soft_pointer(handle));
    if (!handle)
        return CUDA_SUCCESS;
    SOFT_REQUIRE(object);
    SOFT_TRY(soft_synchronize(soft_handle_find(SOFT_CONTEXT, object->owner.handle)));
    object = soft_handle_find(kind, soft_pointer(handle));
    SOFT_REQUIRE(object);
    destroy(object);
    return CUDA_SUCCESS;
}

CUresult cuTexObjectDestroy(CUtexObject texObject)
{
    SOFT_ENTER_CONTEXT(context);
    return retire(SOFT_TEXTURE, texObject);
}

CUresult cuSurfObjectDestroy(CUsurfObject surfObject)
{
    SOFT_ENTER_CONTEXT(context);
    return retire(SOFT_SURFACE, surfObject);
}

CUresult cuTexObjectGetResourceDesc(CUDA_RESOURCE_DESC *pResDesc, CUtexObject texObject)
{
    SOFT_ENTER_CONTEXT(context);
    const struct object *object = soft_handle_find(SOFT_TEXTURE, soft_pointer(texObject));
    SOFT_REQUIRE(pResDesc && object);
    *pResDesc = object->resource;
    return CUDA_SUCCESS;
}

CUresult cuTexObjectGetTextureDesc(CUDA_TEXTURE_DESC *pTexDesc, CUtexObject texObject)
{
    SOFT_ENTER_CONTEXT(context);
    const struct object *object = soft_handle_find(SOFT_TEXTURE, soft_pointer(texObject));
    SOFT_REQUIRE(pTexDesc && object);
    *pTexDesc = object->sampling;
    return CUDA_SUCCESS;
}

CUresult cuSurfObjectGetResourceDesc(CUDA_RESOURCE_DESC *pResDesc, CUsurfObject surfObject)
{
    SOFT_ENTER_CONTEXT(context);
    const struct object *object = soft_handle_find(SOFT_SURFACE, soft_pointer(surfObject));
    SOFT_REQUIRE(pResDesc && object);
    *pResDesc = object->resource;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetTexture1DLinearMaxWidth(size_t *maxWidthInElements, CUarray_format format,
                                            unsigned numChannels, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(maxWidthInElements);
    SOFT_TRY(soft_check_device(dev));
    SOFT_TRY(soft_element_size(format, numChannels, &(size_t){0}));
    *maxWidthInElements = SOFT_LINEAR_WIDTH_MAX;
    return CUDA_SUCCESS;
}
