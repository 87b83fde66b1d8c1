#include "stub/cuda/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/context.h"
#include "stub/cuda/reservation.h"
#include "stub/cuda/twin_state.h"

struct allocation {
    struct vgpu_range range;
    struct vgpu_place place;
};

static struct allocation *find(CUdeviceptr address)
{
    return vgpu_ranges_find(&vgpu_process.memory, (struct vgpu_window){address, 1});
}

struct vgpu_place vgpu_memory_locate(CUdeviceptr address, bool on_device)
{
    pthread_mutex_lock(&vgpu_process.lock);
    const struct allocation *allocation = find(address);
    struct vgpu_place place = allocation ? allocation->place : (struct vgpu_place){0};
    if (!allocation && (on_device || vgpu_reservation_holds(address)))
        place.kind = VGPU_UNSEEN;
    pthread_mutex_unlock(&vgpu_process.lock);
    return place;
}

struct vgpu_twin *vgpu_memory_find_twin(CUdeviceptr address, const struct vgpu_host *host)
{
    pthread_mutex_lock(&vgpu_process.lock);
    const struct allocation *allocation = find(address);
    struct vgpu_twin *twin = allocation ? allocation->place.twin : NULL;
    if (twin && (twin->host != host || twin->is_retired))
        twin = NULL;
    pthread_mutex_unlock(&vgpu_process.lock);
    return twin;
}

/* With the lock held. */
static void drop(struct allocation *allocation)
{
    const struct vgpu_place *place = &allocation->place;
    if (place->twin)
        vgpu_twin_destroy(place->twin);
    if (place->kind == VGPU_PINNED)
        vgpu_window_reclaim(place->span);
    vgpu_ranges_remove(&vgpu_process.memory, &allocation->range);
    free(allocation);
}

static CUresult map_pinned(struct vgpu_host *host, struct vgpu_place *place)
{
    int file = host->session.channel.transport->shared_memory;
    int sharing = file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    if (mmap((void *)(uintptr_t)place->span.base, place->span.size, PROT_READ | PROT_WRITE,
             sharing | MAP_FIXED, file, file >= 0 ? (off_t)place->span.base : 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    place->twin = file >= 0 ? NULL : vgpu_twin_create(host, place->span);
    return file >= 0 || place->twin ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* With the lock held. */
static CUresult insert(struct vgpu_call *call, struct vgpu_place place)
{
    /* What the driver gives out again it has freed, though the freeing thread has yet to hear. */
    struct allocation *allocation;
    while ((allocation = vgpu_ranges_find(&vgpu_process.memory, place.span)))
        drop(allocation);
    if (!vgpu_reservation_cover(vgpu_call_host(call), place.span)) {
        vgpu_log(VGPU_LOG_ERROR,
                 "%s: the host chose address %#" PRIx64 ", which this process uses for something "
                 "else; a limit on address space (ulimit -v) can cause this",
                 call->coder.name, place.span.base);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    allocation = malloc(sizeof *allocation);
    if (allocation)
        *allocation = (struct allocation){.range.span = place.span, .place = place};
    if (!allocation || vgpu_ranges_insert(&vgpu_process.memory, &allocation->range) != VGPU_OK) {
        free(allocation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUresult result =
        place.kind == VGPU_PINNED ? map_pinned(call->host, &allocation->place) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        drop(allocation);
    return result;
}

static CUresult add(struct vgpu_call *call, struct vgpu_place place)
{
    if (!place.span.size)
        return CUDA_SUCCESS;
    place.context = call->thread->current;
    pthread_mutex_lock(&vgpu_process.lock);
    const struct allocation *known = find(place.span.base);
    bool is_known = known && place.owner && known->place.kind == VGPU_VARIABLE &&
                    known->place.span.base == place.span.base &&
                    known->place.span.size == place.span.size;
    place.serial = ++vgpu_process.allocation_count;
    CUresult result = is_known ? CUDA_SUCCESS : insert(call, place);
    pthread_mutex_unlock(&vgpu_process.lock);
    return result;
}

/* Unless another allocation has taken its address since it was located. */
static void forget(const struct vgpu_place *place)
{
    pthread_mutex_lock(&vgpu_process.lock);
    struct allocation *allocation = find(place->span.base);
    if (allocation && allocation->place.serial == place->serial)
        drop(allocation);
    pthread_mutex_unlock(&vgpu_process.lock);
}

void vgpu_memory_forget_owned(uint64_t owner)
{
    pthread_mutex_lock(&vgpu_process.lock);
    struct vgpu_range *range = LIST_FIRST(&vgpu_process.memory.all);
    for (struct vgpu_range *next; range; range = next) {
        struct allocation *allocation = (struct allocation *)range;
        next = LIST_NEXT(range, link);
        if (allocation->place.context == owner || allocation->place.owner == owner)
            drop(allocation);
    }
    pthread_mutex_unlock(&vgpu_process.lock);
}

CUresult vgpu_memory_add_variable(struct vgpu_call *call, uint64_t owner, struct vgpu_window span,
                                  CUdeviceptr *address, size_t *size)
{
    VGPU_CUDA_TRY(add(call, (struct vgpu_place){VGPU_VARIABLE, span, .owner = owner}));
    if (address)
        *address = span.base;
    if (size)
        *size = span.size;
    return address || size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

static CUresult add_allocated(struct vgpu_call *call, struct vgpu_window span, CUdeviceptr *out)
{
    CUresult result = add(call, (struct vgpu_place){.kind = VGPU_ALLOCATED, .span = span});
    if (result == CUDA_SUCCESS)
        *out = span.base;
    else
        vgpu_wait_cuMemFree(call, span.base);
    return result;
}

CUresult vgpu_cuMemAlloc(struct vgpu_call *call, CUdeviceptr *dptr, size_t bytesize)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuMemAlloc(call, &address, bytesize));
    return add_allocated(call, (struct vgpu_window){address, bytesize}, dptr);
}

CUresult vgpu_cuMemAllocPitch(struct vgpu_call *call, CUdeviceptr *dptr, size_t *pPitch,
                              size_t WidthInBytes, size_t Height, unsigned int ElementSizeBytes)
{
    if (!dptr || !pPitch)
        return CUDA_ERROR_INVALID_VALUE;
    CUdeviceptr address = 0;
    VGPU_CUDA_TRY(
        vgpu_wait_cuMemAllocPitch(call, &address, pPitch, WidthInBytes, Height, ElementSizeBytes));
    return add_allocated(call, (struct vgpu_window){address, *pPitch * Height}, dptr);
}

CUresult vgpu_cuMemFree(struct vgpu_call *call, CUdeviceptr dptr)
{
    struct vgpu_place place = vgpu_memory_locate(dptr, true);
    if (place.context)
        call->host = vgpu_host_of(place.context);
    VGPU_CUDA_TRY(vgpu_wait_cuMemFree(call, dptr));
    forget(&place);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemHostAlloc(struct vgpu_call *call, void **pp, size_t bytesize, unsigned int Flags)
{
    if (!pp)
        return CUDA_ERROR_INVALID_VALUE;
    void *pages = NULL;
    VGPU_CUDA_TRY(vgpu_wait_cuMemHostAlloc(call, &pages, bytesize, Flags));
    struct vgpu_place place = {VGPU_PINNED, {(uintptr_t)pages, bytesize}, .flags = Flags};
    CUresult result = add(call, place);
    if (result != CUDA_SUCCESS) {
        vgpu_wait_cuMemFreeHost(call, pages);
        return result;
    }
    *pp = bytesize ? pages : NULL;
    return vgpu_process.settings.sync ? vgpu_twin_reach(call, place.span.base) : CUDA_SUCCESS;
}

CUresult vgpu_cuMemAllocHost(struct vgpu_call *call, void **pp, size_t bytesize)
{
    return vgpu_cuMemHostAlloc(call, pp, bytesize, 0);
}

CUresult vgpu_cuMemFreeHost(struct vgpu_call *call, void *p)
{
    struct vgpu_place place = vgpu_memory_locate((uintptr_t)p, false);
    if (place.context)
        call->host = vgpu_host_of(place.context);
    if (place.twin && place.span.base == (uintptr_t)p)
        vgpu_twin_retire(place.twin);
    VGPU_CUDA_TRY(vgpu_wait_cuMemFreeHost(call, p));
    forget(&place);
    return CUDA_SUCCESS;
}

static CUresult find_pinned(struct vgpu_call *call, const void *address, struct vgpu_place *place)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_context_find(call, NULL, &context));
    *place = vgpu_memory_locate((uintptr_t)address, false);
    return place->kind == VGPU_PINNED ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_cuMemHostGetDevicePointer(struct vgpu_call *call, CUdeviceptr *pdptr, void *p,
                                        unsigned int Flags)
{
    struct vgpu_place place;
    VGPU_CUDA_TRY(find_pinned(call, p, &place));
    if (Flags || !pdptr)
        return CUDA_ERROR_INVALID_VALUE;
    *pdptr = (uintptr_t)p;
    return vgpu_twin_reach(call, *pdptr);
}

/* With unified addressing, all pinned memory is mapped. */
CUresult vgpu_cuMemHostGetFlags(struct vgpu_call *call, unsigned int *pFlags, void *p)
{
    struct vgpu_place place;
    VGPU_CUDA_TRY(find_pinned(call, p, &place));
    return VGPU_ANSWER(pFlags, place.flags | CU_MEMHOSTALLOC_DEVICEMAP);
}
