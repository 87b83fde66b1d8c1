#include "host/softgpu/driver/virtual.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/softgpu/driver/capacity.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/list.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/driver/pool.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/driver/shared.h"

#define GRANULE (UINT64_C(2) << 20)
#define LOW_START (UINT64_C(1) << 38)      /* for SOFT_ADDRESSES, well above other memory */
#define PATTERNED_MAX (UINT64_C(64) << 20) /* shared pages can't hold a pattern for free */
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

/* Lasts while the program holds it or has it mapped. */
struct physical {
    void *handle;
    uint64_t size, holds, mappings;
    int fd;
    bool imported; /* so it is charged where it was made */
    bool exported;
    CUmemAllocationProp properties;
};

static struct {
    struct reservation {
        uint64_t base, size, mappings;
    } * items;
    size_t count;
} reserved;

static struct reservation *reservation_at(uint64_t address)
{
    for (size_t i = 0; i < reserved.count; i++)
        if (address - reserved.items[i].base < reserved.items[i].size)
            return &reserved.items[i];
    return NULL;
}

bool soft_is_reserved(uint64_t address)
{
    return reservation_at(address) != NULL;
}

/* 0 if there is no room. */
static uint64_t reserve(uint64_t hint, uint64_t size, uint64_t alignment)
{
    uint8_t *start = mmap(soft_pointer(hint), size, PROT_NONE, ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || (uintptr_t)start % alignment == 0)
        return start == MAP_FAILED ? 0 : (uintptr_t)start;
    munmap(start, size);
    start = mmap(NULL, size + alignment, PROT_NONE, ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return 0;
    uint64_t before = ptx_align((uintptr_t)start, alignment) - (uintptr_t)start;
    if (before)
        munmap(start, before);
    munmap(start + before + size, alignment - before);
    return (uintptr_t)start + before;
}

static uint64_t next_low_address(void)
{
    uint64_t address = LOW_START;
    for (const struct reservation *taken; (taken = reservation_at(address));)
        address = ptx_align(taken->base + taken->size, GRANULE);
    return address;
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    SOFT_ENTER();
    SOFT_REQUIRE(ptr && size && (size | addr) % soft_page_size() == 0 &&
                 !(alignment & (alignment - 1)) && flags == 0);
    SOFT_NEED_MEMORY(soft_make_room(&reserved.items, reserved.count, sizeof *reserved.items));
    uint64_t base = reserve(addr || !soft_is_strict(SOFT_ADDRESSES) ? addr : next_low_address(),
                            size, alignment > GRANULE ? alignment : GRANULE);
    SOFT_NEED_MEMORY(base);
    reserved.items[reserved.count++] = (struct reservation){base, size, 0};
    *ptr = base;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    SOFT_ENTER();
    struct reservation *found = reservation_at(ptr);
    SOFT_REQUIRE(found && found->base == ptr && found->size == size && !found->mappings);
    munmap(soft_pointer(ptr), size);
    *found = reserved.items[--reserved.count];
    return CUDA_SUCCESS;
}

/* The host has one NUMA node. */
static bool is_on_host(const CUmemLocation *location)
{
    return location && location->type == CU_MEM_LOCATION_TYPE_HOST_NUMA && location->id == 0;
}

static CUresult check_properties(const CUmemAllocationProp *properties)
{
    SOFT_REQUIRE(properties && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
                 !properties->win32HandleMetaData);
    if (properties->requestedHandleTypes > CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ||
        properties->allocFlags.usage > CU_MEM_CREATE_USAGE_TILE_POOL ||
        properties->allocFlags.gpuDirectRDMACapable)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "that handle type or usage of memory needs a real GPU");
    if (properties->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA) {
        SOFT_REQUIRE(is_on_host(&properties->location) && !properties->allocFlags.usage);
        return CUDA_SUCCESS;
    }
    if (properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE)
        SOFT_TRY(soft_check_device(properties->location.id));
    return soft_check_location(&properties->location);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    SOFT_ENTER();
    SOFT_REQUIRE(granularity && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
    SOFT_TRY(check_properties(prop));
    *granularity = GRANULE;
    return CUDA_SUCCESS;
}

static void give_up(const struct physical *physical)
{
    if (!physical->imported && !is_on_host(&physical->properties.location))
        soft_device_refund(physical->properties.location.id, physical->size);
    if (physical->fd >= 0)
        close(physical->fd);
}

static void destroy_if_unused(struct physical *physical)
{
    if (physical->holds || physical->mappings)
        return;
    give_up(physical);
    soft_handle_close(SOFT_PHYSICAL, physical->handle);
    free(physical);
}

/* Takes over the charge, and the descriptor if there is one. */
static CUresult publish(struct physical made, CUmemGenericAllocationHandle *handle)
{
    struct physical *physical = made.fd >= 0 ? malloc(sizeof *physical) : NULL;
    made.handle = soft_handle_open(SOFT_PHYSICAL, physical);
    made.holds = 1;
    if (!physical || !made.handle) {
        give_up(&made);
        free(physical);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *physical = made;
    *handle = (uintptr_t)made.handle;
    return CUDA_SUCCESS;
}

static void lay_pattern(int fd, uint64_t size)
{
    size = size < PATTERNED_MAX ? size : PATTERNED_MAX;
    void *bytes = mmap(NULL, size, PROT_WRITE, MAP_SHARED, fd, 0);
    if (bytes != MAP_FAILED)
        munmap(memset(bytes, SOFT_PATTERN, size), size);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *prop, unsigned long long flags)
{
    SOFT_ENTER();
    SOFT_REQUIRE(handle && size && size % GRANULE == 0 && flags == 0);
    SOFT_TRY(check_properties(prop));
    CUdevice device = is_on_host(&prop->location) ? CU_DEVICE_CPU : prop->location.id;
    SOFT_NEED_MEMORY(device == CU_DEVICE_CPU || soft_device_charge(device, size));
    struct soft_label label = {.size = size, .kind = SOFT_SHARES_PHYSICAL, .device = device};
    struct physical made = {.size = size, .fd = soft_shared_create(&label), .properties = *prop};
    made.properties.allocFlags.compressionType = CU_MEM_ALLOCATION_COMP_NONE; /* only a hint */
    if (made.fd >= 0)
        lay_pattern(made.fd, size);
    return publish(made, handle);
}

CUresult soft_tile_pool_find(CUmemGenericAllocationHandle handle, CUdevice device, uint64_t offset,
                             uint64_t size, int *fd)
{
    const struct physical *physical = soft_handle_find(SOFT_PHYSICAL, soft_pointer(handle));
    SOFT_REQUIRE(physical && physical->holds && physical->properties.allocFlags.usage &&
                 physical->properties.location.id == device && offset <= physical->size &&
                 size <= physical->size - offset);
    *fd = physical->fd;
    return CUDA_SUCCESS;
}

bool soft_physicals_are_private(void)
{
    uint32_t cursor = 0;
    for (const struct physical *each; (each = soft_handle_next(SOFT_PHYSICAL, &cursor));) {
        if (each->imported || each->exported)
            return false;
    }
    return true;
}

#define ENTER_PHYSICAL(handle)                                                                     \
    SOFT_ENTER();                                                                                  \
    struct physical *physical = soft_handle_find(SOFT_PHYSICAL, soft_pointer(handle));             \
    SOFT_REQUIRE(physical && physical->holds)

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    ENTER_PHYSICAL(handle);
    physical->holds--;
    destroy_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
                                                CUmemGenericAllocationHandle handle)
{
    ENTER_PHYSICAL(handle);
    SOFT_REQUIRE(prop);
    *prop = physical->properties;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType,
                                      unsigned long long flags)
{
    ENTER_PHYSICAL(handle);
    SOFT_REQUIRE(shareableHandle && flags == 0 && handleType &&
                 handleType == physical->properties.requestedHandleTypes);
    int fd = fcntl(physical->fd, F_DUPFD_CLOEXEC, 0);
    SOFT_NEED_MEMORY(fd >= 0);
    physical->exported = true;
    *(int *)shareableHandle = fd;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    SOFT_ENTER();
    struct soft_label label;
    int fd = (int)(intptr_t)osHandle;
    SOFT_REQUIRE(handle && shHandleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
                 soft_shared_read(fd, SOFT_SHARES_PHYSICAL, &label));
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = shHandleType,
                                      .location = {CU_MEM_LOCATION_TYPE_DEVICE, label.device}};
    if (label.device == CU_DEVICE_CPU)
        properties.location = (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, 0};
    return publish((struct physical){.size = label.size,
                                     .fd = fcntl(fd, F_DUPFD_CLOEXEC, 0),
                                     .imported = true,
                                     .properties = properties},
                   handle);
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    ENTER_PHYSICAL(handle);
    struct reservation *range = reservation_at(ptr);
    SOFT_REQUIRE(!physical->properties.allocFlags.usage && range && size &&
                 (ptr | size) % GRANULE == 0 && flags == 0 &&
                 size <= range->size - (ptr - range->base));
    if (offset || size != physical->size)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "cuMemMap: map the whole of a handle, from offset 0");
    struct soft_region region = {.base = ptr,
                                 .size = size,
                                 .kind = SOFT_MAPPED,
                                 .owner.device = physical->properties.location.id,
                                 .is_on_host = is_on_host(&physical->properties.location),
                                 .handle_types = physical->properties.requestedHandleTypes,
                                 .physical = physical->handle};
    SOFT_TRY(soft_region_add(&region, true));
    if (!soft_shared_map(physical->fd, ptr, size)) {
        soft_region_remove(ptr, region.id);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    physical->mappings++;
    range->mappings++;
    return CUDA_SUCCESS;
}

/* Whether whole mappings fill the range. */
static CUresult check_mappings(uint64_t address, uint64_t size)
{
    SOFT_REQUIRE(size);
    for (uint64_t done = 0; done < size;) {
        SOFT_WITH_REGION(region, address + done);
        SOFT_REQUIRE(region && region->kind == SOFT_MAPPED && region->base == address + done &&
                     region->size <= size - done);
        done += region->size;
    }
    return CUDA_SUCCESS;
}

/* Blank pages take the mapping's place, so work that races with this can't crash the process. */
static void unmap(const struct soft_region *region)
{
    struct physical *physical = soft_handle_find(SOFT_PHYSICAL, region->physical);
    struct reservation *range = reservation_at(region->base);
    soft_region_remove(region->base, region->id);
    if (mmap(soft_pointer(region->base), region->size, PROT_READ | PROT_WRITE,
             ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        soft_report(CU_LOG_LEVEL_WARNING,
                    "cuMemUnmap: the pages stay in use until their address is freed");
    if (range)
        range->mappings--;
    physical->mappings--;
    destroy_if_unused(physical);
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    SOFT_ENTER();
    SOFT_TRY(check_mappings(ptr, size));
    SOFT_TRY(soft_synchronize_implicitly(NULL));
    SOFT_TRY(check_mappings(ptr, size));
    for (uint64_t done = 0; done < size;) {
        SOFT_WITH_REGION(region, ptr + done);
        unmap(region);
        done += region->size;
    }
    return CUDA_SUCCESS;
}

static CUresult set_access(struct soft_region *region, const CUmemAccessDesc *changes, size_t count)
{
    unsigned access = region->access, cpu_access = region->cpu_access;
    for (const CUmemAccessDesc *change = changes; change < changes + count; change++) {
        if (region->is_on_host && is_on_host(&change->location)) {
            SOFT_REQUIRE(change->flags <= CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
            cpu_access = change->flags;
            continue;
        }
        SOFT_TRY(soft_apply_access(&access, change, 1));
        if (change->flags && !region->is_on_host && !soft_settings.model.has_p2p &&
            change->location.id != region->owner.device)
            return CUDA_ERROR_INVALID_DEVICE;
    }
    region->access = access;
    region->cpu_access = (uint8_t)cpu_access;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    SOFT_ENTER();
    SOFT_REQUIRE(desc && count);
    SOFT_TRY(check_mappings(ptr, size));
    for (uint64_t done = 0; done < size;) {
        SOFT_WITH_REGION(region, ptr + done);
        SOFT_TRY(set_access(region, desc, count));
        done += region->size;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr)
{
    SOFT_ENTER();
    SOFT_WITH_REGION(region, ptr);
    SOFT_REQUIRE(flags && region && region->kind == SOFT_MAPPED);
    if (region->is_on_host && is_on_host(location)) {
        *flags = region->cpu_access;
        return CUDA_SUCCESS;
    }
    SOFT_TRY(soft_check_location(location));
    *flags = soft_access_of(region->access, location->id);
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    SOFT_ENTER();
    SOFT_WITH_REGION(region, (uintptr_t)addr);
    SOFT_REQUIRE(handle && region && region->kind == SOFT_MAPPED);
    struct physical *physical = soft_handle_find(SOFT_PHYSICAL, region->physical);
    physical->holds++;
    *handle = (uintptr_t)physical->handle;
    return CUDA_SUCCESS;
}
