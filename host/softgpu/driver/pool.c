#include "host/softgpu/driver/pool.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/softgpu/driver/capacity.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/driver/shared.h"

#define RESERVE_STEP (UINT64_C(2) << 20)

static struct {
    struct soft_pool *own;
    CUmemoryPool current; /* null or stale means its own */
} devices[SOFT_DEVICES_MAX];

CUresult soft_usage_reserve(struct soft_usage *usage, CUdevice device, uint64_t total,
                            uint64_t limit)
{
    uint64_t needed = ptx_align(total, RESERVE_STEP);
    if (needed > usage->reserved) {
        SOFT_NEED_MEMORY(needed - RESERVE_STEP < limit &&
                         soft_device_charge(device, needed - usage->reserved));
        usage->reserved = needed;
    }
    if (usage->reserved_high < usage->reserved)
        usage->reserved_high = usage->reserved;
    return CUDA_SUCCESS;
}

CUresult soft_usage_take(struct soft_usage *usage, CUdevice device, uint64_t size, uint64_t limit)
{
    SOFT_NEED_MEMORY(size <= soft_settings.model.memory_bytes);
    SOFT_TRY(soft_usage_reserve(usage, device, usage->used + size, limit));
    usage->used += size;
    if (usage->used_high < usage->used)
        usage->used_high = usage->used;
    return CUDA_SUCCESS;
}

void soft_usage_trim(struct soft_usage *usage, CUdevice device, uint64_t keep)
{
    if (keep >= usage->reserved)
        return;
    keep = ptx_align(keep > usage->used ? keep : usage->used, RESERVE_STEP);
    soft_device_refund(device, usage->reserved - keep);
    usage->reserved = keep;
}

CUresult soft_check_location(const CUmemLocation *location)
{
    SOFT_REQUIRE(location && location->type >= CU_MEM_LOCATION_TYPE_DEVICE &&
                 location->type <= CU_MEM_LOCATION_TYPE_HOST_NUMA);
    if (location->type != CU_MEM_LOCATION_TYPE_DEVICE)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "that location on the host needs a real GPU; name a device");
    SOFT_REQUIRE(soft_check_device(location->id) == CUDA_SUCCESS);
    return CUDA_SUCCESS;
}

CUresult soft_apply_access(unsigned *access, const CUmemAccessDesc *changes, size_t count)
{
    SOFT_REQUIRE(changes || !count);
    for (size_t i = 0; i < count; i++) {
        CUmemAccess_flags flags = changes[i].flags;
        SOFT_TRY(soft_check_location(&changes[i].location));
        SOFT_REQUIRE(flags <= CU_MEM_ACCESS_FLAGS_PROT_READ ||
                     flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        *access = soft_access_with(*access, changes[i].location.id, flags);
    }
    return CUDA_SUCCESS;
}

static CUresult check_type(CUmemAllocationType type)
{
    if (type == CU_MEM_ALLOCATION_TYPE_MANAGED)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "managed pools need a real GPU; use cuMemAllocManaged");
    SOFT_REQUIRE(type == CU_MEM_ALLOCATION_TYPE_PINNED);
    return CUDA_SUCCESS;
}

CUresult soft_pool_check_properties(const CUmemPoolProps *properties)
{
    SOFT_REQUIRE(properties && !properties->win32SecurityAttributes);
    SOFT_TRY(check_type(properties->allocType));
    if (properties->handleTypes > CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || properties->usage)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "that handle type or usage of a pool needs a real GPU");
    return soft_check_location(&properties->location);
}

static CUresult create(const CUmemPoolProps *properties, struct soft_pool **pool)
{
    struct soft_pool *made = malloc(sizeof *made);
    CUmemoryPool handle = soft_handle_open(SOFT_POOL, made);
    if (!made || !handle) {
        free(made);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *made = (struct soft_pool){
        .handle = handle,
        .properties = *properties,
        .fd = -1,
        .reuse = {0, 1, 1, 1},
        .access = soft_access_with(0, properties->location.id, CU_MEM_ACCESS_FLAGS_PROT_READWRITE)};
    *pool = made;
    return CUDA_SUCCESS;
}

CUresult soft_pool_find(CUmemoryPool handle, struct soft_pool **pool)
{
    *pool = soft_handle_find(SOFT_POOL, handle);
    SOFT_REQUIRE(*pool && !(*pool)->destroyed);
    return CUDA_SUCCESS;
}

static CUresult default_pool(CUdevice device, struct soft_pool **pool)
{
    SOFT_TRY(soft_check_device(device));
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
    if (!devices[device].own)
        SOFT_TRY(create(&properties, &devices[device].own));
    *pool = devices[device].own;
    (*pool)->is_default = true;
    return CUDA_SUCCESS;
}

CUresult soft_pool_current(CUdevice device, struct soft_pool **pool)
{
    SOFT_TRY(soft_check_device(device));
    return soft_pool_find(devices[device].current, pool) == CUDA_SUCCESS
               ? CUDA_SUCCESS
               : default_pool(device, pool);
}

void soft_pool_give_back(CUmemoryPool handle, uint64_t size)
{
    struct soft_pool *pool = soft_handle_find(SOFT_POOL, handle);
    if (!pool)
        return;
    pool->usage.used -= size;
    if (!pool->destroyed)
        return;
    soft_usage_trim(&pool->usage, pool->properties.location.id, 0);
    if (pool->usage.used)
        return;
    if (pool->fd >= 0)
        close(pool->fd);
    soft_handle_close(SOFT_POOL, handle);
    free(pool);
}

void soft_pools_release(void)
{
    uint32_t cursor = 0;
    for (struct soft_pool *pool; (pool = soft_handle_next(SOFT_POOL, &cursor));)
        soft_usage_trim(&pool->usage, pool->properties.location.id, pool->threshold);
}

CUresult soft_pool_share(struct soft_pool *pool)
{
    struct soft_label label = {.kind = SOFT_SHARES_POOL, .device = pool->properties.location.id};
    if (pool->fd >= 0)
        return CUDA_SUCCESS;
    pool->fd = soft_shared_create(&label);
    pool->token = label.token;
    return pool->fd >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

#define ENTER_POOL(handle)                                                                         \
    SOFT_ENTER();                                                                                  \
    struct soft_pool *found;                                                                       \
    SOFT_TRY(soft_pool_find((handle), &found))

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    SOFT_ENTER();
    SOFT_REQUIRE(pool);
    struct soft_pool *made;
    SOFT_TRY(soft_pool_check_properties(poolProps));
    SOFT_TRY(create(poolProps, &made));
    *pool = made->handle;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    ENTER_POOL(pool);
    SOFT_REQUIRE(!found->is_default);
    found->destroyed = true;
    soft_pool_give_back(pool, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolExportToShareableHandle(void *handle_out, CUmemoryPool pool,
                                          CUmemAllocationHandleType handleType,
                                          unsigned long long flags)
{
    ENTER_POOL(pool);
    SOFT_REQUIRE(handle_out && flags == 0 && handleType &&
                 handleType == found->properties.handleTypes && !found->imported);
    SOFT_TRY(soft_pool_share(found));
    int fd = fcntl(found->fd, F_DUPFD_CLOEXEC, 0);
    SOFT_NEED_MEMORY(fd >= 0);
    *(int *)handle_out = fd;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool_out, void *handle,
                                            CUmemAllocationHandleType handleType,
                                            unsigned long long flags)
{
    SOFT_ENTER();
    struct soft_label label;
    struct soft_pool *made;
    SOFT_REQUIRE(pool_out && flags == 0 && handleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                 soft_shared_read((int)(intptr_t)handle, SOFT_SHARES_POOL, &label));
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .handleTypes = handleType,
                                 .location = {CU_MEM_LOCATION_TYPE_DEVICE, label.device}};
    SOFT_TRY(create(&properties, &made));
    made->imported = true;
    made->token = label.token;
    *pool_out = made->handle;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep)
{
    ENTER_POOL(pool);
    soft_usage_trim(&found->usage, found->properties.location.id, minBytesToKeep);
    return CUDA_SUCCESS;
}

/* Null for the attributes that are flags, and for unknown ones. */
static uint64_t *amount_of(struct soft_pool *pool, CUmemPool_attribute attribute)
{
    uint64_t *amounts[] = {
        [CU_MEMPOOL_ATTR_RELEASE_THRESHOLD] = &pool->threshold,
        [CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT] = &pool->usage.reserved,
        [CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH] = &pool->usage.reserved_high,
        [CU_MEMPOOL_ATTR_USED_MEM_CURRENT] = &pool->usage.used,
        [CU_MEMPOOL_ATTR_USED_MEM_HIGH] = &pool->usage.used_high,
    };
    return attribute < VGPU_COUNT(amounts) ? amounts[attribute] : NULL;
}

/* Those that tell how the pool was made. */
static bool get_property(const struct soft_pool *pool, CUmemPool_attribute attribute, void *value)
{
    const CUmemPoolProps *given = &pool->properties;
    const int numbers[] = {
        [CU_MEMPOOL_ATTR_ALLOCATION_TYPE] = (int)given->allocType,
        [CU_MEMPOOL_ATTR_EXPORT_HANDLE_TYPES] = pool->imported ? 0 : (int)given->handleTypes,
        [CU_MEMPOOL_ATTR_LOCATION_ID] = given->location.id,
        [CU_MEMPOOL_ATTR_LOCATION_TYPE] = (int)given->location.type,
        [CU_MEMPOOL_ATTR_LOCALITY_DOMAIN_ID] = -1,
    };
    if (attribute < CU_MEMPOOL_ATTR_ALLOCATION_TYPE || attribute >= VGPU_COUNT(numbers))
        return false;
    if (attribute == CU_MEMPOOL_ATTR_MAX_POOL_SIZE)
        *(uint64_t *)value = given->maxSize;
    else
        *(int *)value = numbers[attribute];
    return true;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    ENTER_POOL(pool);
    if (value && get_property(found, attr, value))
        return CUDA_SUCCESS;
    const uint64_t *amount = amount_of(found, attr);
    SOFT_REQUIRE(value && attr && (amount || attr < VGPU_COUNT(found->reuse)));
    if (amount)
        *(uint64_t *)value = *amount;
    else
        *(int *)value = found->reuse[attr];
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    ENTER_POOL(pool);
    SOFT_REQUIRE(value && attr);
    if (attr < VGPU_COUNT(found->reuse))
        found->reuse[attr] = *(int *)value != 0;
    else if (attr == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        found->threshold = *(uint64_t *)value;
    else if (attr == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && !*(uint64_t *)value)
        found->usage.reserved_high = found->usage.reserved;
    else if (attr == CU_MEMPOOL_ATTR_USED_MEM_HIGH && !*(uint64_t *)value)
        found->usage.used_high = found->usage.used;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *map, size_t count)
{
    ENTER_POOL(pool);
    unsigned access = found->access;
    SOFT_TRY(soft_apply_access(&access, map, count));
    if (soft_access_of(access, found->properties.location.id) != CU_MEM_ACCESS_FLAGS_PROT_READWRITE)
        return CUDA_ERROR_INVALID_DEVICE;
    found->access = access;
    soft_regions_set_access(pool, access);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool memPool, CUmemLocation *location)
{
    ENTER_POOL(memPool);
    SOFT_REQUIRE(flags);
    SOFT_TRY(soft_check_location(location));
    *flags = soft_access_of(found->access, location->id);
    return CUDA_SUCCESS;
}

static CUresult get_pool(CUmemoryPool *handle, CUdevice device, bool current)
{
    struct soft_pool *pool;
    SOFT_REQUIRE(handle);
    SOFT_TRY((current ? soft_pool_current : default_pool)(device, &pool));
    *handle = pool->handle;
    return CUDA_SUCCESS;
}

static CUresult set_pool(CUdevice device, CUmemoryPool handle)
{
    struct soft_pool *pool;
    SOFT_TRY(soft_check_device(device));
    SOFT_TRY(soft_pool_find(handle, &pool));
    SOFT_REQUIRE(!pool->imported && pool->properties.location.id == device);
    devices[device].current = handle;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool_out, CUdevice dev)
{
    SOFT_ENTER();
    return get_pool(pool_out, dev, false);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice dev)
{
    SOFT_ENTER();
    return get_pool(pool, dev, true);
}

CUresult cuDeviceSetMemPool(CUdevice dev, CUmemoryPool pool)
{
    SOFT_ENTER();
    return set_pool(dev, pool);
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *pool_out, CUmemLocation *location,
                                CUmemAllocationType type)
{
    SOFT_ENTER();
    SOFT_TRY(check_type(type));
    SOFT_TRY(soft_check_location(location));
    return get_pool(pool_out, location->id, false);
}

CUresult cuMemGetMemPool(CUmemoryPool *pool, CUmemLocation *location, CUmemAllocationType type)
{
    SOFT_ENTER();
    SOFT_TRY(check_type(type));
    SOFT_TRY(soft_check_location(location));
    return get_pool(pool, location->id, true);
}

CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool pool)
{
    SOFT_ENTER();
    SOFT_TRY(check_type(type));
    SOFT_TRY(soft_check_location(location));
    return set_pool(location->id, pool);
}
