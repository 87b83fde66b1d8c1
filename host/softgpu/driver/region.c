#include "host/softgpu/driver/region.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/softgpu/driver/capacity.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/packing.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/driver/settings.h"

enum {
    GRANULE = 512, /* device memory is counted in these */
    PEERINGS_MAX = 4 * SOFT_DEVICES_MAX * SOFT_DEVICES_MAX,
};

#define POOLS_START UINT64_C(0x200000000) /* where NVIDIA's driver is known to put them */
#define POOL_ALIGN (UINT64_C(1) << 16)
#define PINNED_MAX (UINT64_C(1) << 38)

static struct {
    pthread_mutex_t lock;
    struct soft_region **regions; /* by address */
    size_t count, capacity;
    uint64_t last_id;
    struct peering {
        uint64_t context, peer;
    } peerings[PEERINGS_MAX];
    size_t peering_count;
} map = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The index of the first region that ends after `address`. */
static size_t search(uint64_t address)
{
    size_t low = 0, high = map.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (map.regions[middle]->base + map.regions[middle]->size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static uint64_t charge_of(const struct soft_region *region)
{
    return region->kind > SOFT_TEXELS || region->deferred ? 0 : ptx_align(region->size, GRANULE);
}

static void destroy(struct soft_region *region)
{
    soft_residency_destroy(region->residency);
    if (region->kind == SOFT_HEAP)
        free(soft_pointer(region->base));
    else if (region->is_packed)
        soft_packing_give_back(region->base, region->size);
    else if (region->kind != SOFT_REGISTERED && region->kind != SOFT_MAPPED)
        soft_pages_unmap(region->base, region->size);
    if (region->exported)
        close(region->fd);
    free(region->advice);
    free(region);
}

static CUresult insert(struct soft_region *region)
{
    size_t index = search(region->base);
    if (index < map.count && map.regions[index]->base < region->base + region->size)
        return map.regions[index]->kind == SOFT_REGISTERED
                   ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                   : CUDA_ERROR_INVALID_VALUE;
    if (map.count == map.capacity) {
        size_t capacity = 2 * map.capacity + 64;
        struct soft_region **regions = realloc(map.regions, capacity * sizeof *regions);
        if (!regions)
            return CUDA_ERROR_OUT_OF_MEMORY;
        map.regions = regions;
        map.capacity = capacity;
    }
    if (!soft_device_charge(region->owner.device, charge_of(region)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    memmove(&map.regions[index + 1], &map.regions[index],
            (map.count++ - index) * sizeof *map.regions);
    map.regions[index] = region;
    region->id = ++map.last_id;
    return CUDA_SUCCESS;
}

static uint64_t lowest_gap(uint64_t size)
{
    uint64_t start = POOLS_START, spare = soft_page_size();
    pthread_mutex_lock(&map.lock);
    for (size_t i = search(start); i < map.count && map.regions[i]->base < start + size + spare;
         i++)
        start = ptx_align(map.regions[i]->base + map.regions[i]->size + spare, POOL_ALIGN);
    pthread_mutex_unlock(&map.lock);
    return start;
}

static uint64_t choose_address(const struct soft_region *region)
{
    bool is_low = region->kind == SOFT_POOLED || region->kind == SOFT_OF_GRAPH ||
                  soft_is_strict(SOFT_ADDRESSES);
    return is_low ? lowest_gap(region->size) : 0;
}

static uint64_t back_managed(struct soft_region *region, bool zeroed)
{
    uint64_t base = soft_is_strict(SOFT_PACKING) ? soft_packing_take(region->size) : 0;
    region->is_packed = base;
    if (!base) {
        region->padding = ptx_align(region->size, soft_page_size()) - region->size;
        region->size += region->padding;
        base = soft_pages_map(choose_address(region), region->size, !zeroed);
        if (!base || !soft_is_strict(SOFT_RESIDENCY))
            return base;
        region->residency = soft_residency_create(base, region->size);
    }
    memset(soft_pointer(base), zeroed ? 0 : SOFT_PATTERN, region->size);
    return base;
}

static bool has_own_address(const struct soft_region *region)
{
    return region->kind == SOFT_REGISTERED || region->kind == SOFT_MAPPED;
}

/* A heap's blocks are too many for a mapping each. */
static uint64_t back(struct soft_region *region, bool zeroed)
{
    if (has_own_address(region))
        return region->base;
    if (region->kind == SOFT_MANAGED)
        return back_managed(region, zeroed);
    if (region->kind != SOFT_HEAP)
        return soft_pages_map(choose_address(region), region->size, !zeroed);
    void *block = malloc(region->size);
    return block ? (uintptr_t)memset(block, SOFT_PATTERN, region->size) : 0;
}

/* Sets `made` if the memory was found, even if the map refuses it. */
static CUresult back_and_insert(struct soft_region *wanted, bool zeroed, struct soft_region **made)
{
    struct soft_region *region = malloc(sizeof *region);
    if (region)
        wanted->base = back(wanted, zeroed);
    if (!region || !wanted->base) {
        free(region);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *region = *wanted;
    region->references = 1;
    *made = region;
    pthread_mutex_lock(&map.lock);
    CUresult result = insert(region);
    wanted->id = region->id;
    pthread_mutex_unlock(&map.lock);
    return result;
}

/* A program may unmap memory that is still registered, and Linux then offers those addresses. They
 * are held until it offers others. */
CUresult soft_region_add(struct soft_region *wanted, bool zeroed)
{
    bool in_host = soft_is_host(wanted) || wanted->kind == SOFT_MANAGED;
    if (wanted->size > (in_host ? PINNED_MAX : soft_settings.model.memory_bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    const struct soft_region asked = *wanted;
    struct soft_region *refused = NULL, *region;
    CUresult result;
    do {
        *wanted = asked;
        region = NULL;
        result = back_and_insert(wanted, zeroed, &region);
        if (region && result != CUDA_SUCCESS) {
            region->next_refused = refused;
            refused = region;
        }
    } while (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED && !has_own_address(wanted));
    for (; (region = refused); destroy(region))
        refused = region->next_refused;
    return result;
}

struct soft_region *soft_region_find(uint64_t address)
{
    pthread_mutex_lock(&map.lock);
    size_t index = search(address);
    struct soft_region *region = NULL;
    if (index < map.count && map.regions[index]->base <= address) {
        region = map.regions[index];
        region->references++;
    }
    pthread_mutex_unlock(&map.lock);
    return region;
}

void soft_region_drop(struct soft_region *region)
{
    if (region && --region->references == 0)
        destroy(region);
}

/* Mappings that touch count as one. */
static bool is_mapped(uint64_t address, uint64_t size)
{
    uint64_t reached = address;
    pthread_mutex_lock(&map.lock);
    for (size_t i = search(address); i < map.count && reached - address < size; i++) {
        const struct soft_region *region = map.regions[i];
        if (region->base > reached || region->kind != SOFT_MAPPED || !region->access)
            break;
        reached = region->base + region->size;
    }
    pthread_mutex_unlock(&map.lock);
    return reached - address >= size;
}

bool soft_region_allows(const struct soft_region *region, uint64_t address, uint64_t size,
                        bool written)
{
    if (region->kind == SOFT_HEAP || (written && region->read_only && soft_is_host(region)))
        return false;
    if (region->kind == SOFT_MAPPED)
        return is_mapped(address, size);
    return size <= region->size - (address - region->base);
}

bool soft_region_remove(uint64_t base, uint64_t id)
{
    pthread_mutex_lock(&map.lock);
    size_t index = search(base);
    struct soft_region *region = NULL;
    if (index < map.count && map.regions[index]->id == id) {
        region = map.regions[index];
        soft_device_refund(region->owner.device, charge_of(region));
        memmove(&map.regions[index], &map.regions[index + 1],
                (--map.count - index) * sizeof *map.regions);
    }
    pthread_mutex_unlock(&map.lock);
    bool found = region != NULL;
    soft_region_drop(region);
    return found;
}

void soft_regions_forget(uint64_t context_id)
{
    pthread_mutex_lock(&map.lock);
    size_t kept = 0;
    for (size_t i = 0; i < map.count; i++) {
        struct soft_region *region = map.regions[i];
        if (region->owner.id != context_id) {
            map.regions[kept++] = region;
            continue;
        }
        soft_device_refund(region->owner.device, charge_of(region));
        soft_region_drop(region);
    }
    map.count = kept;
    for (size_t i = map.peering_count; i--;)
        if (map.peerings[i].context == context_id || map.peerings[i].peer == context_id)
            map.peerings[i] = map.peerings[--map.peering_count];
    pthread_mutex_unlock(&map.lock);
}

bool soft_regions_are_private(void)
{
    bool are_private = true;
    pthread_mutex_lock(&map.lock);
    for (size_t i = 0; i < map.count; i++) {
        const struct soft_region *region = map.regions[i];
        are_private &= region->kind != SOFT_MANAGED && !region->exported && !region->is_imported;
    }
    pthread_mutex_unlock(&map.lock);
    return are_private;
}

void soft_regions_save(void)
{
    pthread_mutex_lock(&map.lock);
    for (size_t i = 0; i < map.count; i++) {
        struct soft_region *region = map.regions[i];
        if (region->kind <= SOFT_TEXELS || region->kind == SOFT_POOLED ||
            region->kind == SOFT_OF_GRAPH)
            region->saved = soft_pages_save(region->base, region->size);
    }
    pthread_mutex_unlock(&map.lock);
}

void soft_regions_restore(void)
{
    pthread_mutex_lock(&map.lock);
    for (size_t i = 0; i < map.count; i++) {
        struct soft_region *region = map.regions[i];
        if (region->saved)
            soft_pages_restore(region->base, region->size, region->saved);
        region->saved = NULL;
    }
    pthread_mutex_unlock(&map.lock);
}

void soft_regions_set_access(CUmemoryPool pool, unsigned access)
{
    pthread_mutex_lock(&map.lock);
    for (size_t i = 0; i < map.count; i++)
        if (map.regions[i]->pool == pool)
            map.regions[i]->access = access;
    pthread_mutex_unlock(&map.lock);
}

static struct peering *find_peering(uint64_t context_id, uint64_t peer_id)
{
    for (size_t i = 0; i < map.peering_count; i++)
        if (map.peerings[i].context == context_id && map.peerings[i].peer == peer_id)
            return &map.peerings[i];
    return NULL;
}

CUresult soft_set_peer_access(uint64_t context_id, uint64_t peer_id, bool enabled)
{
    pthread_mutex_lock(&map.lock);
    struct peering *peering = find_peering(context_id, peer_id);
    CUresult result = CUDA_SUCCESS;
    if (enabled == (peering != NULL))
        result =
            enabled ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    else if (peering)
        *peering = map.peerings[--map.peering_count];
    else if (map.peering_count == PEERINGS_MAX)
        result = CUDA_ERROR_TOO_MANY_PEERS;
    else
        map.peerings[map.peering_count++] = (struct peering){context_id, peer_id};
    pthread_mutex_unlock(&map.lock);
    return result;
}

static bool is_granted_to_devices(const struct soft_region *region)
{
    return region->kind >= SOFT_POOLED && !soft_is_host(region);
}

/* Under unified addressing, all pinned memory is portable and mapped. */
bool soft_region_is_reachable(const struct soft_region *region, const struct soft_owner *user)
{
    if (is_granted_to_devices(region))
        return soft_access_of(region->access, user->device);
    if (soft_is_host(region) || region->kind == SOFT_MANAGED || region->owner.id == user->id)
        return true;
    pthread_mutex_lock(&map.lock);
    bool peered = find_peering(user->id, region->owner.id) != NULL;
    pthread_mutex_unlock(&map.lock);
    return peered;
}

bool soft_region_pin(void *owner, uint64_t address, struct soft_span *span)
{
    const struct soft_owner *user = owner;
    struct soft_region *region = soft_region_find(address);
    if (!region || region->dormant || !soft_region_is_reachable(region, user)) {
        soft_region_drop(region);
        return false;
    }
    bool writable = is_granted_to_devices(region) ? soft_access_of(region->access, user->device) ==
                                                        CU_MEM_ACCESS_FLAGS_PROT_READWRITE
                                                  : !region->read_only;
    soft_residency_enter(region->residency);
    *span = (struct soft_span){region->base, region->size, writable, region};
    return true;
}

void soft_region_unpin(const struct soft_span *span)
{
    struct soft_region *region = span->owner;
    soft_residency_leave(region->residency, true);
    soft_region_drop(region);
}

void soft_ignore_races(const struct soft_region *region, bool begins)
{
#ifdef __SANITIZE_THREAD__
    extern void AnnotateIgnoreWritesBegin(const char *file, int line); /* and reads */
    extern void AnnotateIgnoreWritesEnd(const char *file, int line);
    if (region && region->kind == SOFT_MANAGED)
        (begins ? AnnotateIgnoreWritesBegin : AnnotateIgnoreWritesEnd)(__FILE__, __LINE__);
#else
    (void)region;
    (void)begins;
#endif
}
