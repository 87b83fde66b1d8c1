/* Allocating, pinning and freeing. */
#include "host/softgpu/driver/capacity.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/driver/pool.h"
#include "host/softgpu/driver/stream.h"
#include "host/softgpu/graph/capture.h"

enum {
    HOST_ALLOC_FLAGS =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED,
    REGISTER_FLAGS = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                     CU_MEMHOSTREGISTER_IOMEMORY | CU_MEMHOSTREGISTER_READ_ONLY,
};

/* Lets go of the lock, since filling or touching the pages can take long. */
static CUresult add(const struct soft_context *context, struct soft_region *region)
{
    SOFT_TRY(soft_capture_check_unsafe());
    region->owner = context->owner;
    soft_unlock();
    bool usable = region->kind != SOFT_REGISTERED ||
                  soft_pages_touch(region->base, region->size, !region->read_only);
    CUresult result = usable ? soft_region_add(region, false) : CUDA_ERROR_INVALID_VALUE;
    soft_lock();
    context = soft_handle_find(SOFT_CONTEXT, region->owner.handle);
    if (result != CUDA_SUCCESS ||
        (context && context->active && context->owner.id == region->owner.id))
        return result;
    soft_region_remove(region->base, region->id);
    return CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

/* Copies out what is known of the region around `address`. */
static bool describe(uint64_t address, struct soft_region *description)
{
    struct soft_region *region = soft_region_find(address);
    if (!region)
        return false;
    *description = (struct soft_region){.base = region->base,
                                        .size = region->size - region->padding,
                                        .id = region->id,
                                        .kind = region->kind,
                                        .owner = region->owner,
                                        .variable = region->variable,
                                        .freed = region->freed,
                                        .host_flags = region->host_flags};
    soft_region_drop(region);
    return true;
}

/* Like the driver, first waits for all work that might use the memory. */
static CUresult remove_region(uint64_t base, enum soft_region_kind kind)
{
    struct soft_region region;
    if (!describe(base, &region))
        return kind == SOFT_REGISTERED ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED
                                       : CUDA_ERROR_INVALID_VALUE;
    bool managed = region.kind == SOFT_MANAGED && !region.variable;
    SOFT_REQUIRE(region.base == base && !region.freed &&
                 (managed ? SOFT_ALLOCATED : region.kind) == kind);
    SOFT_TRY(soft_capture_check_unsafe());
    SOFT_TRY(soft_synchronize_implicitly(
        managed || soft_is_host(&region) ? NULL
                                         : soft_handle_find(SOFT_CONTEXT, region.owner.handle)));
    soft_unlock();
    bool removed = soft_region_remove(base, region.id);
    soft_lock();
    return removed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult allocate(const struct soft_context *context, CUdeviceptr *pointer, size_t size)
{
    SOFT_REQUIRE(pointer && size);
    struct soft_region region = {.size = size, .kind = SOFT_ALLOCATED};
    SOFT_TRY(add(context, &region));
    *pointer = region.base;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    SOFT_ENTER_CONTEXT(context);
    return allocate(context, dptr, bytesize);
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned int flags)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(dptr && bytesize &&
                 (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
    struct soft_region region = {.size = bytesize, .kind = SOFT_MANAGED};
    SOFT_TRY(add(context, &region));
    *dptr = region.base;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocPitch(CUdeviceptr *dptr, size_t *pPitch, size_t WidthInBytes, size_t Height,
                         unsigned int ElementSizeBytes)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pPitch &&
                 (ElementSizeBytes == 4 || ElementSizeBytes == 8 || ElementSizeBytes == 16));
    size_t pitch = ptx_align(WidthInBytes, SOFT_PITCH_ALIGN), size;
    if (pitch < WidthInBytes || __builtin_mul_overflow(pitch, Height, &size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    SOFT_TRY(allocate(context, dptr, size));
    *pPitch = pitch;
    return CUDA_SUCCESS;
}

/* Memory is freed in its own context, so none need be current. */
#define ENTER_TO_FREE()                                                                            \
    SOFT_ENTER();                                                                                  \
    SOFT_TRY(soft_sticky_fault())

CUresult cuMemFree(CUdeviceptr dptr)
{
    ENTER_TO_FREE();
    struct soft_region region;
    if (describe(dptr, &region) && (region.kind == SOFT_POOLED || region.kind == SOFT_OF_GRAPH)) {
        SOFT_TRY(soft_capture_check_unsafe());
        return soft_free_in_order(NULL, dptr);
    }
    return dptr ? remove_region(dptr, SOFT_ALLOCATED)
                : soft_context_find(NULL, &(struct soft_context *){NULL});
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    SOFT_ENTER_CONTEXT(context);
    if (free)
        *free = soft_device_bytes_free(context->owner.device);
    if (total)
        *total = soft_settings.model.memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    SOFT_ENTER_CONTEXT(context);
    struct soft_region region;
    if (!describe(dptr, &region))
        return CUDA_ERROR_NOT_FOUND;
    if (pbase)
        *pbase = region.base;
    if (psize)
        *psize = region.size;
    return CUDA_SUCCESS;
}

static CUresult allocate_pinned(const struct soft_context *context, void **pointer, size_t size,
                                unsigned flags)
{
    SOFT_REQUIRE(pointer && !(flags & ~(unsigned)HOST_ALLOC_FLAGS));
    struct soft_region region = {
        .size = size, .kind = SOFT_PINNED, .host_flags = flags | CU_MEMHOSTALLOC_DEVICEMAP};
    if (size)
        SOFT_TRY(add(context, &region));
    *pointer = soft_pointer(region.base);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    SOFT_ENTER_CONTEXT(context);
    return allocate_pinned(context, pp, bytesize, Flags);
}

CUresult cuMemAllocHost(void **pp, size_t bytesize)
{
    SOFT_ENTER_CONTEXT(context);
    return allocate_pinned(context, pp, bytesize, 0);
}

CUresult cuMemFreeHost(void *p)
{
    ENTER_TO_FREE();
    return p ? remove_region((uintptr_t)p, SOFT_PINNED) : CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned int Flags)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(p && bytesize && !(Flags & ~(unsigned)REGISTER_FLAGS));
    if (Flags & CU_MEMHOSTREGISTER_IOMEMORY)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "cuMemHostRegister: I/O memory needs a real GPU");
    struct soft_region region = {.base = (uintptr_t)p,
                                 .size = bytesize,
                                 .kind = SOFT_REGISTERED,
                                 .host_flags = (Flags & CU_MEMHOSTREGISTER_PORTABLE) |
                                               CU_MEMHOSTALLOC_DEVICEMAP,
                                 .read_only = Flags & CU_MEMHOSTREGISTER_READ_ONLY};
    return add(context, &region);
}

CUresult cuMemHostUnregister(void *p)
{
    ENTER_TO_FREE();
    SOFT_REQUIRE(p);
    return remove_region((uintptr_t)p, SOFT_REGISTERED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned int Flags)
{
    SOFT_ENTER_CONTEXT(context);
    struct soft_region region;
    SOFT_REQUIRE(pdptr && Flags == 0 && describe((uintptr_t)p, &region) && soft_is_host(&region));
    *pdptr = (uintptr_t)p;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetFlags(unsigned int *pFlags, void *p)
{
    SOFT_ENTER_CONTEXT(context);
    struct soft_region region;
    SOFT_REQUIRE(pFlags && describe((uintptr_t)p, &region) && soft_is_host(&region));
    *pFlags = region.host_flags;
    return CUDA_SUCCESS;
}
