#include "host/softgpu/driver/texture.h"

#include <stdlib.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/stream.h"

struct object {
    void *handle;
    struct soft_owner owner;
    CUDA_RESOURCE_DESC resource;
    CUDA_TEXTURE_DESC sampling;   /* as it was given */
    CUDA_RESOURCE_VIEW_DESC view; /* its width is 0 if there is none */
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

static CUresult create(const struct soft_context *context, const CUDA_RESOURCE_DESC *resource,
                       const CUDA_TEXTURE_DESC *sampling, const CUDA_RESOURCE_VIEW_DESC *view,
                       unsigned long long *handle)
{
    SOFT_REQUIRE(handle && resource);
    struct object made = {.owner = context->owner, .resource = *resource};
    SOFT_TRY(soft_texels_describe(resource, sampling, &made.texels));
    if (sampling)
        made.sampling = *sampling;
    if (view) {
        SOFT_TRY(soft_texels_narrow(resource, view, &made.texels));
        made.view = *view;
    }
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
    SOFT_REQUIRE(pResDesc && pTexDesc);
    SOFT_REQUIRE(pResDesc->resType != CU_RESOURCE_TYPE_MIPMAPPED_ARRAY ||
                 pTexDesc->flags & CU_TRSF_NORMALIZED_COORDINATES);
    return create(context, pResDesc, pTexDesc, pResViewDesc, pTexObject);
}

CUresult cuSurfObjectCreate(CUsurfObject *pSurfObject, const CUDA_RESOURCE_DESC *pResDesc)
{
    SOFT_ENTER_CONTEXT(context);
    return create(context, pResDesc, NULL, NULL, pSurfObject);
}

/* Kernels that were launched before may still need it. */
static CUresult retire(enum soft_kind kind, uint64_t handle)
{
    struct object *object = soft_handle_find(kind, soft_pointer(handle));
    if (!handle)
        return CUDA_SUCCESS;
    SOFT_REQUIRE(object);
    SOFT_TRY(soft_synchronize_implicitly(soft_handle_find(SOFT_CONTEXT, object->owner.handle)));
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

CUresult cuTexObjectGetResourceViewDesc(CUDA_RESOURCE_VIEW_DESC *pResViewDesc,
                                        CUtexObject texObject)
{
    SOFT_ENTER_CONTEXT(context);
    const struct object *object = soft_handle_find(SOFT_TEXTURE, soft_pointer(texObject));
    SOFT_REQUIRE(pResViewDesc && object && object->view.width);
    *pResViewDesc = object->view;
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
