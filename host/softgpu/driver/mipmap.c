/* Mipmapped arrays. Each level is an array of its own. */
#include <stdlib.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/stream.h"
#include "host/softgpu/graph/capture.h"

struct mipmap {
    CUmipmappedArray handle;
    struct soft_owner owner;
    struct soft_levels levels;
};

static CUresult find(CUmipmappedArray handle, struct mipmap **mipmap)
{
    *mipmap = soft_handle_find(SOFT_MIPMAP, handle);
    return *mipmap ? soft_sticky_fault() : CUDA_ERROR_INVALID_HANDLE;
}

CUresult soft_levels_find(CUresourcetype type, void *handle, struct soft_levels *levels)
{
    levels->count = 1;
    if (type == CU_RESOURCE_TYPE_ARRAY)
        return soft_array_find(handle, levels->arrays);
    struct mipmap *mipmap;
    SOFT_REQUIRE(type == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY);
    SOFT_TRY(find(handle, &mipmap));
    *levels = mipmap->levels;
    return CUDA_SUCCESS;
}

static void forget(struct mipmap *mipmap)
{
    soft_handle_close(SOFT_MIPMAP, mipmap->handle);
    free(mipmap);
}

/* Their levels go with the context's other arrays. */
void soft_mipmaps_forget(uint64_t context_id)
{
    uint32_t cursor = 0;
    for (struct mipmap *mipmap; (mipmap = soft_handle_next(SOFT_MIPMAP, &cursor));)
        if (mipmap->owner.id == context_id)
            forget(mipmap);
}

static void destroy(struct mipmap *mipmap)
{
    for (unsigned i = 0; i < mipmap->levels.count; i++)
        soft_array_destroy(mipmap->levels.arrays[i]);
    forget(mipmap);
}

/* False once no axis can shrink. */
static bool halve(CUDA_ARRAY3D_DESCRIPTOR *shape)
{
    size_t *sides[] = {&shape->Width, &shape->Height, &shape->Depth};
    bool shrunk = false;
    for (int axis = 0; axis < 2 + soft_is_volume(shape); axis++) {
        shrunk |= *sides[axis] > 1;
        *sides[axis] >>= *sides[axis] > 1;
    }
    return shrunk;
}

static CUresult add_levels(const struct soft_context *context, CUDA_ARRAY3D_DESCRIPTOR shape,
                           unsigned wanted, struct soft_levels *levels)
{
    SOFT_REQUIRE(shape.Width <= SOFT_MIPMAP_SIDE_MAX && shape.Height <= SOFT_MIPMAP_SIDE_MAX);
    do {
        SOFT_TRY(soft_array_create(context, &shape, &levels->arrays[levels->count]));
        levels->arrays[levels->count++]->is_level = true;
    } while (levels->count < wanted && halve(&shape));
    return CUDA_SUCCESS;
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *pHandle,
                                const CUDA_ARRAY3D_DESCRIPTOR *pMipmappedArrayDesc,
                                unsigned int numMipmapLevels)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pHandle && pMipmappedArrayDesc);
    struct mipmap *mipmap = malloc(sizeof *mipmap);
    SOFT_NEED_MEMORY(mipmap);
    *mipmap =
        (struct mipmap){.handle = soft_handle_open(SOFT_MIPMAP, mipmap), .owner = context->owner};
    CUresult result =
        mipmap->handle ? add_levels(context, *pMipmappedArrayDesc, numMipmapLevels, &mipmap->levels)
                       : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        *pHandle = mipmap->handle;
    else
        destroy(mipmap);
    return result;
}

CUresult cuMipmappedArrayGetLevel(CUarray *pLevelArray, CUmipmappedArray hMipmappedArray,
                                  unsigned int level)
{
    SOFT_ENTER();
    struct mipmap *mipmap;
    SOFT_TRY(find(hMipmappedArray, &mipmap));
    SOFT_REQUIRE(pLevelArray && level < mipmap->levels.count);
    *pLevelArray = mipmap->levels.arrays[level]->handle;
    return CUDA_SUCCESS;
}

/* Like cuMemFree, first waits for all work that might use it. */
CUresult cuMipmappedArrayDestroy(CUmipmappedArray hMipmappedArray)
{
    SOFT_ENTER();
    struct mipmap *mipmap;
    SOFT_TRY(find(hMipmappedArray, &mipmap));
    SOFT_TRY(soft_capture_check_unsafe());
    SOFT_TRY(soft_synchronize_implicitly(soft_handle_find(SOFT_CONTEXT, mipmap->owner.handle)));
    SOFT_TRY(find(hMipmappedArray, &mipmap));
    destroy(mipmap);
    return CUDA_SUCCESS;
}
