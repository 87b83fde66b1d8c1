/* Arrays whose memory comes later, from a tile pool. Such an array has pages of its own all along;
 * mapping puts the pool's in their place. */
#include <sys/mman.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/driver/stream.h"
#include "host/softgpu/driver/virtual.h"
#include "host/softgpu/graph/capture.h"

enum {
    TILE_BYTES = 64 * 1024
};

static uint64_t bytes_of(const struct soft_array *array)
{
    return ptx_align(array->pitch * array->rows * array->slices, soft_page_size());
}

static CUresult find_deferred(CUresourcetype type, void *handle, struct soft_levels *levels,
                              uint64_t *size)
{
    SOFT_TRY(soft_levels_find(type, handle, levels));
    const struct soft_array *first = levels->arrays[0];
    SOFT_REQUIRE(first->descriptor.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING &&
                 first->is_level == (type == CU_RESOURCE_TYPE_MIPMAPPED_ARRAY));
    *size = 0;
    for (unsigned i = 0; i < levels->count; i++)
        *size += bytes_of(levels->arrays[i]);
    *size = ptx_align(*size, TILE_BYTES);
    return CUDA_SUCCESS;
}

static CUresult get_requirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *requirements, CUresourcetype type,
                                 void *handle, CUdevice device)
{
    struct soft_levels levels;
    uint64_t size;
    SOFT_TRY(find_deferred(type, handle, &levels, &size));
    SOFT_REQUIRE(requirements && soft_check_device(device) == CUDA_SUCCESS);
    *requirements = (CUDA_ARRAY_MEMORY_REQUIREMENTS){.size = size, .alignment = TILE_BYTES};
    return CUDA_SUCCESS;
}

CUresult cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *memoryRequirements,
                                      CUarray array, CUdevice device)
{
    SOFT_ENTER();
    return get_requirements(memoryRequirements, CU_RESOURCE_TYPE_ARRAY, array, device);
}

CUresult cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *memoryRequirements,
                                               CUmipmappedArray mipmap, CUdevice device)
{
    SOFT_ENTER();
    return get_requirements(memoryRequirements, CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, mipmap, device);
}

/* No array here is sparse. */
CUresult cuArrayGetSparseProperties(CUDA_ARRAY_SPARSE_PROPERTIES *sparseProperties, CUarray array)
{
    SOFT_ENTER();
    (void)sparseProperties;
    SOFT_TRY(soft_levels_find(CU_RESOURCE_TYPE_ARRAY, array, &(struct soft_levels){0}));
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMipmappedArrayGetSparseProperties(CUDA_ARRAY_SPARSE_PROPERTIES *sparseProperties,
                                             CUmipmappedArray mipmap)
{
    SOFT_ENTER();
    (void)sparseProperties;
    SOFT_TRY(soft_levels_find(CU_RESOURCE_TYPE_MIPMAPPED_ARRAY, mipmap, &(struct soft_levels){0}));
    return CUDA_ERROR_INVALID_VALUE;
}

/* `*fd` is -1 to unmap. */
static CUresult check(const CUarrayMapInfo *info, CUdevice device, struct soft_levels *levels,
                      int *fd)
{
    uint64_t size;
    void *handle = info->resourceType == CU_RESOURCE_TYPE_ARRAY ? (void *)info->resource.array
                                                                : (void *)info->resource.mipmap;
    SOFT_TRY(find_deferred(info->resourceType, handle, levels, &size));
    SOFT_REQUIRE(info->deviceBitMask == 1U << device && !info->flags && !info->reserved[0] &&
                 !info->reserved[1]);
    *fd = -1;
    if (info->memOperationType == CU_MEM_OPERATION_TYPE_UNMAP && !info->memHandle.memHandle)
        return CUDA_SUCCESS;
    SOFT_REQUIRE(info->memOperationType == CU_MEM_OPERATION_TYPE_MAP &&
                 info->memHandleType == CU_MEM_HANDLE_TYPE_GENERIC &&
                 info->offset % TILE_BYTES == 0);
    return soft_tile_pool_find(info->memHandle.memHandle, device, info->offset, size, fd);
}

static CUresult replace_pages(const struct soft_levels *levels, int fd, uint64_t offset)
{
    int flags = MAP_FIXED | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED);
    for (unsigned i = 0; i < levels->count; i++) {
        const struct soft_array *array = levels->arrays[i];
        SOFT_NEED_MEMORY(mmap(soft_pointer(array->base), bytes_of(array), PROT_READ | PROT_WRITE,
                              flags, fd, fd < 0 ? 0 : (off_t)offset) != MAP_FAILED);
        offset += bytes_of(array);
    }
    return CUDA_SUCCESS;
}

/* Keeps stream order by waiting for the stream. */
CUresult cuMemMapArrayAsync(CUarrayMapInfo *mapInfoList, unsigned int count, CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(mapInfoList && count);
    CUdevice device = stream->context->owner.device;
    struct soft_levels levels;
    int fd;
    SOFT_TRY(soft_capture_check_stream(stream));
    SOFT_TRY(soft_stream_synchronize(stream));
    for (unsigned i = 0; i < count; i++)
        SOFT_TRY(check(&mapInfoList[i], device, &levels, &fd));
    for (unsigned i = 0; i < count; i++) {
        SOFT_TRY(check(&mapInfoList[i], device, &levels, &fd));
        SOFT_TRY(replace_pages(&levels, fd, mapInfoList[i].offset));
    }
    return CUDA_SUCCESS;
}
