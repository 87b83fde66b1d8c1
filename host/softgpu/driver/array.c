#include "host/softgpu/driver/array.h"

#include <stdlib.h>

#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/stream.h"
#include "host/softgpu/graph/capture.h"

enum {
    SERVED_FLAGS = CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_SURFACE_LDST | CUDA_ARRAY3D_CUBEMAP |
                   CUDA_ARRAY3D_DEFERRED_MAPPING,
};

CUresult soft_array_find(CUarray handle, struct soft_array **array)
{
    *array = soft_handle_find(SOFT_ARRAY, handle);
    return *array ? soft_sticky_fault() : CUDA_ERROR_INVALID_HANDLE;
}

static void forget(struct soft_array *array)
{
    soft_handle_close(SOFT_ARRAY, array->handle);
    free(array);
}

void soft_array_destroy(struct soft_array *array)
{
    soft_region_remove(array->base, array->region_id);
    forget(array);
}

/* Their texels go with the context's other regions, once its work has ended. */
void soft_arrays_forget(uint64_t context_id)
{
    uint32_t cursor = 0;
    for (struct soft_array *array; (array = soft_handle_next(SOFT_ARRAY, &cursor));)
        if (array->owner.id == context_id)
            forget(array);
}

CUresult soft_element_size(CUarray_format format, unsigned channels, size_t *size)
{
    static const uint8_t BYTES[] = {
        [CU_AD_FORMAT_UNSIGNED_INT8] = 1,  [CU_AD_FORMAT_UNSIGNED_INT16] = 2,
        [CU_AD_FORMAT_UNSIGNED_INT32] = 4, [CU_AD_FORMAT_SIGNED_INT8] = 1,
        [CU_AD_FORMAT_SIGNED_INT16] = 2,   [CU_AD_FORMAT_SIGNED_INT32] = 4,
        [CU_AD_FORMAT_HALF] = 2,           [CU_AD_FORMAT_FLOAT] = 4,
    };
    if (format >= CU_AD_FORMAT_UNORM_INT_101010_2 && format <= CU_AD_FORMAT_SNORM_INT16X4)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "array format 0x%x needs a real GPU; use a plain integer or float one",
                           format);
    SOFT_REQUIRE(format < VGPU_COUNT(BYTES) && BYTES[format] &&
                 (channels == 1 || channels == 2 || channels == 4));
    *size = (size_t)BYTES[format] * channels;
    return CUDA_SUCCESS;
}

static CUresult check_shape(const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    SOFT_REQUIRE(shape->Width && shape->Flags < 2 * CUDA_ARRAY3D_VIDEO_ENCODE_DECODE);
    if (shape->Flags & ~(unsigned)SERVED_FLAGS)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, "array flags 0x%x need a real GPU",
                           shape->Flags & ~(unsigned)SERVED_FLAGS);
    bool layered = shape->Flags & CUDA_ARRAY3D_LAYERED;
    if (shape->Flags & CUDA_ARRAY3D_CUBEMAP)
        SOFT_REQUIRE(shape->Width == shape->Height && shape->Width <= SOFT_LAYER_SIDE_MAX &&
                     shape->Depth && shape->Depth % SOFT_CUBE_FACES == 0 &&
                     shape->Depth <= (layered ? SOFT_CUBE_LAYERS_MAX : SOFT_CUBE_FACES));
    else if (layered)
        SOFT_REQUIRE(shape->Width <= SOFT_LAYER_SIDE_MAX && shape->Height <= SOFT_LAYER_SIDE_MAX &&
                     shape->Depth && shape->Depth <= SOFT_LAYERS_MAX);
    else if (shape->Depth)
        SOFT_REQUIRE(shape->Width <= SOFT_ARRAY_3D_MAX && shape->Height &&
                     shape->Height <= SOFT_ARRAY_3D_MAX && shape->Depth <= SOFT_ARRAY_3D_MAX);
    else
        SOFT_REQUIRE(shape->Width <= SOFT_ARRAY_1D_MAX && shape->Height <= SOFT_ARRAY_2D_MAX);
    return CUDA_SUCCESS;
}

CUresult soft_array_create(const struct soft_context *context, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                           struct soft_array **array)
{
    struct soft_array made = {.owner = context->owner,
                              .descriptor = *shape,
                              .rows = shape->Height ? shape->Height : 1,
                              .slices = shape->Depth ? shape->Depth : 1};
    SOFT_TRY(check_shape(shape));
    SOFT_TRY(soft_element_size(shape->Format, shape->NumChannels, &made.element));
    made.pitch = shape->Width * made.element;
    struct soft_region region = {.size = made.pitch * made.rows * made.slices,
                                 .kind = SOFT_TEXELS,
                                 .owner = made.owner,
                                 .deferred = shape->Flags & CUDA_ARRAY3D_DEFERRED_MAPPING};
    SOFT_TRY(soft_capture_check_unsafe());
    SOFT_TRY(soft_region_add(&region, false));
    made.base = region.base;
    made.region_id = region.id;
    *array = malloc(sizeof **array);
    made.handle = soft_handle_open(SOFT_ARRAY, *array);
    if (!*array || !made.handle) {
        free(*array);
        soft_region_remove(region.base, region.id);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    **array = made;
    return CUDA_SUCCESS;
}

static CUresult create(const struct soft_context *context, CUarray *handle,
                       const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    struct soft_array *array;
    SOFT_REQUIRE(handle && shape);
    SOFT_TRY(soft_array_create(context, shape, &array));
    *handle = array->handle;
    return CUDA_SUCCESS;
}

CUresult cuArray3DCreate(CUarray *pHandle, const CUDA_ARRAY3D_DESCRIPTOR *pAllocateArray)
{
    SOFT_ENTER_CONTEXT(context);
    return create(context, pHandle, pAllocateArray);
}

CUresult cuArrayCreate(CUarray *pHandle, const CUDA_ARRAY_DESCRIPTOR *pAllocateArray)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pAllocateArray);
    CUDA_ARRAY3D_DESCRIPTOR shape = {.Width = pAllocateArray->Width,
                                     .Height = pAllocateArray->Height,
                                     .Format = pAllocateArray->Format,
                                     .NumChannels = pAllocateArray->NumChannels};
    return create(context, pHandle, &shape);
}

/* Like cuMemFree, first waits for all work that might use it. */
CUresult cuArrayDestroy(CUarray hArray)
{
    SOFT_ENTER();
    struct soft_array *array;
    SOFT_TRY(soft_array_find(hArray, &array));
    SOFT_REQUIRE(!array->is_level);
    SOFT_TRY(soft_capture_check_unsafe());
    SOFT_TRY(soft_synchronize_implicitly(soft_handle_find(SOFT_CONTEXT, array->owner.handle)));
    SOFT_TRY(soft_array_find(hArray, &array));
    soft_array_destroy(array);
    return CUDA_SUCCESS;
}

CUresult cuArray3DGetDescriptor(CUDA_ARRAY3D_DESCRIPTOR *pArrayDescriptor, CUarray hArray)
{
    SOFT_ENTER();
    struct soft_array *array;
    SOFT_TRY(soft_array_find(hArray, &array));
    SOFT_REQUIRE(pArrayDescriptor);
    *pArrayDescriptor = array->descriptor;
    return CUDA_SUCCESS;
}

CUresult cuArrayGetDescriptor(CUDA_ARRAY_DESCRIPTOR *pArrayDescriptor, CUarray hArray)
{
    SOFT_ENTER();
    struct soft_array *array;
    SOFT_TRY(soft_array_find(hArray, &array));
    const CUDA_ARRAY3D_DESCRIPTOR *shape = &array->descriptor;
    SOFT_REQUIRE(pArrayDescriptor && !shape->Depth);
    *pArrayDescriptor =
        (CUDA_ARRAY_DESCRIPTOR){shape->Width, shape->Height, shape->Format, shape->NumChannels};
    return CUDA_SUCCESS;
}

/* No format that is served has planes. */
CUresult cuArrayGetPlane(CUarray *pPlaneArray, CUarray hArray, unsigned int planeIdx)
{
    SOFT_ENTER();
    (void)pPlaneArray, (void)planeIdx;
    SOFT_TRY(soft_array_find(hArray, &(struct soft_array *){0}));
    return CUDA_ERROR_INVALID_VALUE;
}
