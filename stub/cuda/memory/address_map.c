#include "stub/cuda/memory/address_map.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "codec/base/log.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/memory/flag_twin.h"
#include "stub/cuda/memory/late_read.h"
#include "stub/cuda/memory/own_pages.h"
#include "stub/cuda/memory/reservation.h"
#include "stub/cuda/memory/shared_pages.h"
#include "stub/cuda/memory/twin_exchange.h"
#include "stub/cuda/memory/twin_state.h"

struct allocation {
    struct vgpu_range range;
    struct vgpu_place place;
    struct vgpu_range original; /* a backing's: the program's own addresses */
};

pthread_mutex_t vgpu_memory_lock = PTHREAD_MUTEX_INITIALIZER;

static struct {
    struct vgpu_ranges allocations;
    struct vgpu_ranges registered; /* by the program's own addresses */
    uint64_t last_serial;
    _Atomic uint64_t lowest_hosted, highest_hosted;
} known = {.lowest_hosted = UINT64_MAX};

static struct allocation *find(CUdeviceptr address)
{
    return vgpu_ranges_find(&known.allocations, (struct vgpu_window){address, 1});
}

static struct allocation *find_backing(struct vgpu_window span)
{
    struct vgpu_range *original = vgpu_ranges_find(&known.registered, span);
    return original ? VGPU_OWNER(original, struct allocation, original) : NULL;
}

static bool is_in_place(const struct vgpu_place *place)
{
    return place->kind == VGPU_BACKING && place->alias == place->span.base && !place->is_graph_twin;
}

struct vgpu_place vgpu_memory_locate(CUdeviceptr address, bool on_device)
{
    pthread_mutex_lock(&vgpu_memory_lock);
    const struct allocation *allocation = find(address);
    struct vgpu_place place = allocation ? allocation->place : (struct vgpu_place){0};
    const struct allocation *backing =
        allocation ? NULL : find_backing((struct vgpu_window){address, 1});
    if (allocation && is_in_place(&place))
        backing = allocation;
    if (backing) {
        place = backing->place;
        place.kind = VGPU_REGISTERED;
        place.alias = place.span.base;
        place.span = backing->original.span;
    } else if (!allocation) {
        place.host = vgpu_reservation_holder(address);
        place.kind = on_device || place.host ? VGPU_UNSEEN : VGPU_PAGEABLE;
    }
    pthread_mutex_unlock(&vgpu_memory_lock);
    return place;
}

struct vgpu_place vgpu_memory_locate_backing(struct vgpu_window span)
{
    pthread_mutex_lock(&vgpu_memory_lock);
    const struct allocation *backing = find_backing(span);
    struct vgpu_place place = backing ? backing->place : (struct vgpu_place){0};
    pthread_mutex_unlock(&vgpu_memory_lock);
    return place;
}

void vgpu_route_by_address(struct vgpu_call *call, CUdeviceptr address)
{
    struct vgpu_place place = vgpu_memory_locate(address, false);
    if (place.host)
        vgpu_route_to(call, place.host,
                      place.context ? place.context : vgpu_host_any_context(place.host));
}

struct vgpu_window vgpu_memory_hosted_span(void)
{
    uint64_t end = known.highest_hosted, start = known.lowest_hosted;
    return end > start ? (struct vgpu_window){start, end - start} : (struct vgpu_window){0};
}

bool vgpu_memory_exists(const struct vgpu_place *place)
{
    const struct allocation *allocation = find(place->span.base);
    return allocation && allocation->place.serial == place->serial;
}

struct vgpu_twin *vgpu_memory_find_twin(CUdeviceptr address, const struct vgpu_host *host)
{
    pthread_mutex_lock(&vgpu_memory_lock);
    const struct allocation *allocation = find(address);
    if (!allocation && address >= VGPU_TWIN_MARGIN && address < UINT64_MAX - VGPU_TWIN_MARGIN)
        allocation = vgpu_ranges_find(
            &known.allocations,
            (struct vgpu_window){address - VGPU_TWIN_MARGIN, UINT64_C(2) * VGPU_TWIN_MARGIN});
    struct vgpu_twin *twin = allocation ? allocation->place.twin : NULL;
    if (twin && (twin->host != host || twin->is_retired))
        twin = NULL;
    pthread_mutex_unlock(&vgpu_memory_lock);
    return twin;
}

struct vgpu_twin *vgpu_memory_find_neighbour(const struct vgpu_twin *twin, bool is_mapped)
{
    uint64_t page = VGPU_HOST_PAGE_BYTES, start = (uintptr_t)twin->memory,
             end = start + twin->span.size;
    if (twin->kind != VGPU_TWIN_REGISTERED || (start | end) % page == 0)
        return NULL;
    struct vgpu_twin *found = NULL;
    pthread_mutex_lock(&vgpu_memory_lock);
    for (struct vgpu_range *range = LIST_FIRST(&known.registered.all); range && !found;
         range = LIST_NEXT(range, link)) {
        const struct vgpu_place *place = &VGPU_OWNER(range, struct allocation, original)->place;
        bool touches = range->span.base / page <= (end - 1) / page &&
                       start / page <= (range->span.base + range->span.size - 1) / page;
        if (touches && place->twin && place->twin != twin && place->twin->is_mapped == is_mapped &&
            !place->twin->is_retired && (is_in_place(place) || twin->span.base == start))
            found = place->twin;
    }
    pthread_mutex_unlock(&vgpu_memory_lock);
    return found;
}

struct vgpu_twin *vgpu_memory_give_flag_a_twin(struct vgpu_host *host)
{
    struct vgpu_twin *twin = NULL;
    pthread_mutex_lock(&vgpu_memory_lock);
    for (struct vgpu_range *range = LIST_FIRST(&known.allocations.all); range && !twin;
         range = LIST_NEXT(range, link)) {
        struct vgpu_place *place = &((struct allocation *)range)->place;
        if (vgpu_place_may_be_flag(place) && place->host == host && !place->twin &&
            !place->is_going)
            twin = place->twin = vgpu_twin_create(
                host, place->span, (void *)(uintptr_t)place->span.base, VGPU_TWIN_ANY_PAGES, false);
    }
    pthread_mutex_unlock(&vgpu_memory_lock);
    return twin;
}

struct vgpu_twin *vgpu_memory_begin_free(const struct vgpu_place *place)
{
    pthread_mutex_lock(&vgpu_memory_lock);
    struct vgpu_place *known_place =
        vgpu_memory_exists(place) ? &find(place->span.base)->place : NULL;
    struct vgpu_twin *twin = known_place ? known_place->twin : NULL;
    if (known_place)
        known_place->is_going = true;
    pthread_mutex_unlock(&vgpu_memory_lock);
    return twin;
}

const struct vgpu_place *vgpu_memory_find_hosted(CUdeviceptr address)
{
    const struct allocation *allocation = find(address);
    return allocation && allocation->place.takes_remote_twins ? &allocation->place : NULL;
}

CUdeviceptr vgpu_memory_next_hosted(CUdeviceptr address)
{
    CUdeviceptr next = 0;
    const struct vgpu_range *range;
    pthread_mutex_lock(&vgpu_memory_lock);
    LIST_FOREACH (range, &known.allocations.all, link) {
        if (((const struct allocation *)range)->place.takes_remote_twins &&
            range->span.base > address && (!next || range->span.base < next))
            next = range->span.base;
    }
    pthread_mutex_unlock(&vgpu_memory_lock);
    return next;
}

void vgpu_memory_close_to_remote_twins(CUdeviceptr address, uint64_t context)
{
    pthread_mutex_lock(&vgpu_memory_lock);
    struct allocation *allocation = address ? find(address) : NULL;
    if (allocation)
        allocation->place.takes_remote_twins = false;
    for (struct vgpu_range *range = LIST_FIRST(&known.allocations.all); context && range;
         range = LIST_NEXT(range, link))
        ((struct allocation *)range)->place.takes_remote_twins &=
            ((struct allocation *)range)->place.context != context;
    pthread_mutex_unlock(&vgpu_memory_lock);
}

/* With the lock held. */
static void drop(struct allocation *allocation)
{
    const struct vgpu_place *place = &allocation->place;
    if (place->twin)
        vgpu_twin_destroy(place->twin);
    /* A managed variable may share its pages with others, so those stay. */
    if (place->kind == VGPU_PINNED || (place->kind == VGPU_MANAGED && !place->owner))
        vgpu_own_pages_unmap(&known.allocations, place->span);
    if (allocation->original.span.size)
        vgpu_ranges_remove(&known.registered, &allocation->original);
    vgpu_ranges_remove(&known.allocations, &allocation->range);
    free(allocation);
}

/* Over the reservation, from the host's `file` if it is not -1. */
static bool map(const struct vgpu_place *place, int file)
{
    void *bytes = (void *)(uintptr_t)place->span.base;
    if (file >= 0)
        return mmap(bytes, place->span.size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED, file,
                    (off_t)place->span.base) != MAP_FAILED;
    if (!place->owner)
        return vgpu_own_pages_map(&known.allocations, place->span);
    size_t skew = vgpu_page_skew(place->span.base);
    if (mprotect((char *)bytes - skew, skew + place->span.size, PROT_READ | PROT_WRITE) != 0)
        return false;
    memset(bytes, 0, place->span.size);
    return true;
}

/* Gives it the mapping and the twin that its kind needs. */
static CUresult give_mapping(struct vgpu_host *host, struct allocation *allocation)
{
    struct vgpu_place *place = &allocation->place;
    int file = place->kind == VGPU_PINNED ? host->session.channel.transport->shared_memory : -1;
    if (place->kind == VGPU_BACKING && !place->is_graph_twin) {
        allocation->original.span = (struct vgpu_window){place->alias, place->span.size};
        if (vgpu_ranges_insert(&known.registered, &allocation->original) != VGPU_OK) {
            allocation->original.span.size = 0;
            return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
        }
    } else if (place->kind == VGPU_PINNED || place->kind == VGPU_MANAGED) {
        if (!map(place, file))
            return CUDA_ERROR_OUT_OF_MEMORY;
    } else if (!place->is_graph_twin) {
        return CUDA_SUCCESS;
    }
    if (file >= 0 || place->is_shared)
        return CUDA_SUCCESS;
    void *memory = (void *)(uintptr_t)vgpu_place_alias(place, place->span.base);
    bool has_own_pages = place->kind != VGPU_BACKING && !place->owner;
    place->twin = vgpu_twin_create(host, place->span, memory,
                                   place->is_graph_twin ? VGPU_TWIN_OF_GRAPH
                                   : has_own_pages      ? VGPU_TWIN_OWN_PAGES
                                   : place->owner       ? VGPU_TWIN_ANY_PAGES
                                                        : VGPU_TWIN_REGISTERED,
                                   place->is_copy_only);
    return place->twin ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* With the lock held. */
static CUresult insert(struct vgpu_call *call, struct vgpu_place *made)
{
    struct vgpu_place place = *made;
    bool is_mapped = place.kind == VGPU_PINNED || place.kind == VGPU_MANAGED;
    /* What the driver gives out again it has freed, though the freeing thread has yet to hear. */
    struct allocation *allocation;
    while ((allocation = vgpu_ranges_find(&known.allocations, place.span)))
        drop(allocation);
    if (!is_in_place(&place) &&
        !vgpu_reservation_cover(vgpu_call_host(call), place.span, is_mapped)) {
        vgpu_log(VGPU_LOG_ERROR,
                 "%s: the host chose address %#" PRIx64 ", which this process uses for something "
                 "else; a limit on address space (ulimit -v) can cause this",
                 call->coder.name, place.span.base);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    allocation = malloc(sizeof *allocation);
    if (allocation)
        *allocation = (struct allocation){.range.span = place.span, .place = place};
    if (!allocation || vgpu_ranges_insert(&known.allocations, &allocation->range) != VGPU_OK) {
        free(allocation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUresult result = give_mapping(call->host, allocation);
    if (result == CUDA_SUCCESS)
        *made = allocation->place;
    else
        drop(allocation);
    return result;
}

CUresult vgpu_memory_add(struct vgpu_call *call, struct vgpu_place *place)
{
    if (!place->span.size)
        return CUDA_SUCCESS;
    bool outlives_context = place->kind == VGPU_POOLED ||
                            (place->kind == VGPU_MANAGED && vgpu_id_is(place->owner, VGPU_LIBRARY));
    place->context = outlives_context ? 0 : vgpu_home_of(call->thread->current);
    place->host = vgpu_call_host(call);
    place->takes_remote_twins = vgpu_has_several_hosts() && vgpu_place_is_hosted(place);
    pthread_mutex_lock(&vgpu_memory_lock);
    bool displaces = vgpu_ranges_find(&known.allocations, place->span);
    if (displaces) {
        pthread_mutex_unlock(&vgpu_memory_lock);
        pthread_mutex_lock(&vgpu_late_read_lock);
        pthread_mutex_lock(&vgpu_memory_lock);
    }
    if (place->takes_remote_twins) {
        uint64_t end = place->span.base + place->span.size;
        known.lowest_hosted = VGPU_MIN(known.lowest_hosted, place->span.base);
        known.highest_hosted = end > known.highest_hosted ? end : known.highest_hosted;
    }
    place->serial = ++known.last_serial;
    CUresult result = insert(call, place);
    pthread_mutex_unlock(&vgpu_memory_lock);
    if (displaces)
        pthread_mutex_unlock(&vgpu_late_read_lock);
    VGPU_CUDA_TRY(result);
    if (place->twin && !place->is_copy_only && !place->owner)
        VGPU_CUDA_TRY(vgpu_twin_track_new(call, place->twin));
    return vgpu_flag_twins_note(call, place);
}

static CUresult learn_variable(struct vgpu_call *call, uint64_t owner, const char *name,
                               struct vgpu_window span)
{
    struct vgpu_place old = vgpu_memory_locate(span.base, true);
    if (!span.size || (old.owner && old.span.base == span.base && old.span.size == span.size))
        return CUDA_SUCCESS;
    uint64_t is_managed = 0, unused;
    VGPU_CUDA_TRY(vgpu_wait_vgpuDescribePointer(call, span.base, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                                true, &is_managed, &unused));
    struct vgpu_place place = {is_managed ? VGPU_MANAGED : VGPU_VARIABLE, span, .owner = owner};
    VGPU_CUDA_TRY(vgpu_memory_add(call, &place));
    return is_managed ? vgpu_twin_track_variable(call, place.twin, owner, name) : CUDA_SUCCESS;
}

CUresult vgpu_memory_add_variable(struct vgpu_call *call, uint64_t owner, const char *name,
                                  struct vgpu_window span, CUdeviceptr *address, size_t *size)
{
    /* Two threads that learnt one variable at once would each displace the other's record. */
    static pthread_mutex_t learning = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&learning);
    CUresult result = learn_variable(call, owner, name, span);
    pthread_mutex_unlock(&learning);
    VGPU_CUDA_TRY(result);
    if (address)
        *address = span.base;
    if (size)
        *size = span.size;
    return address || size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void vgpu_memory_forget(const struct vgpu_place *place)
{
    if (place->is_shared) {
        vgpu_pages_give_up(place->span);
        vgpu_pages_unshare();
    }
    bool has_twin = place->twin || vgpu_place_may_be_flag(place);
    if (has_twin)
        pthread_mutex_lock(&vgpu_late_read_lock);
    pthread_mutex_lock(&vgpu_memory_lock);
    struct allocation *allocation = find(place->span.base);
    if (allocation && allocation->place.serial == place->serial)
        drop(allocation);
    pthread_mutex_unlock(&vgpu_memory_lock);
    if (has_twin)
        pthread_mutex_unlock(&vgpu_late_read_lock);
}

static bool is_owned_by(const struct allocation *allocation, uint64_t owner)
{
    return owner && (allocation->place.context == owner || allocation->place.owner == owner);
}

/* Retires twins until one is a managed variable, whose address it returns; zero when all are done.
 */
static uint64_t retire_some(const struct vgpu_host *host, uint64_t owner)
{
    struct vgpu_range *range;
    LIST_FOREACH (range, &known.allocations.all, link) {
        const struct allocation *allocation = (struct allocation *)range;
        struct vgpu_twin *twin = allocation->place.twin;
        if (twin && twin->host == host && is_owned_by(allocation, owner) &&
            !atomic_exchange(&twin->is_retired, true) && allocation->place.owner)
            return range->span.base;
    }
    return 0;
}

CUresult vgpu_memory_retire_owned(struct vgpu_call *call, uint64_t owner)
{
    struct vgpu_twins *twins = vgpu_call_host(call)->twins;
    vgpu_exchange_flush(call, NULL);
    pthread_mutex_lock(&vgpu_memory_lock);
    for (struct vgpu_range *range = LIST_FIRST(&known.allocations.all);
         range && vgpu_id_is(owner, VGPU_CONTEXT); range = LIST_NEXT(range, link))
        ((struct allocation *)range)->place.is_going |=
            is_owned_by((struct allocation *)range, owner);
    pthread_mutex_unlock(&vgpu_memory_lock);
    while (twins->tracked_count || twins->copy_only_count) {
        vgpu_fair_lock(&twins->sending);
        pthread_mutex_lock(&vgpu_memory_lock);
        uint64_t variable = retire_some(call->host, owner);
        pthread_mutex_unlock(&vgpu_memory_lock);
        vgpu_fair_unlock(&twins->sending);
        if (!variable)
            break;
        VGPU_CUDA_TRY(vgpu_wait_vgpuTwinDrop(call, variable));
    }
    return CUDA_SUCCESS;
}

void vgpu_memory_forget_owned(uint64_t owner)
{
    pthread_mutex_lock(&vgpu_late_read_lock);
    pthread_mutex_lock(&vgpu_memory_lock);
    struct vgpu_range *range = LIST_FIRST(&known.allocations.all);
    for (struct vgpu_range *next; range; range = next) {
        struct allocation *allocation = (struct allocation *)range;
        next = LIST_NEXT(range, link);
        if (!is_owned_by(allocation, owner))
            continue;
        if (allocation->place.is_shared)
            vgpu_pages_give_up(range->span);
        drop(allocation);
    }
    pthread_mutex_unlock(&vgpu_memory_lock);
    pthread_mutex_unlock(&vgpu_late_read_lock);
    vgpu_pages_unshare();
}
