#include "stub/cuda/multihost/remote_twin.h"

#include <stdlib.h>

#include "codec/base/log.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/memory/late_read.h"
#include "stub/cuda/memory/pinned_memory.h"
#include "stub/cuda/memory/twin_state.h"

/* Changing a host's set of these takes its `sending` lock and vgpu_memory_lock. */
struct remote_twin {
    struct vgpu_range range;
    struct vgpu_twin *twin;
    uint64_t context;    /* that holds the pinned memory */
    uint64_t of_owner;   /* that holds the original */
    uint64_t other_user; /* another that has used it, or zero */
};

static struct vgpu_ranges by_host[VGPU_HOST_MAX];

static uint64_t page_start(uint64_t address)
{
    return address - vgpu_host_page_skew(address);
}

/* With vgpu_memory_lock held. Null if there is no room. */
static struct remote_twin *create(struct vgpu_host *host, const struct vgpu_place *place,
                                  uint64_t context)
{
    struct remote_twin *remote_twin = malloc(sizeof *remote_twin);
    if (!remote_twin)
        return NULL;
    void *memory = (void *)(uintptr_t)vgpu_place_alias(place, place->span.base);
    /* Only one twin can ask the kernel which pages were written. */
    enum vgpu_twin_kind kind = place->alias ? VGPU_TWIN_REGISTERED : VGPU_TWIN_ANY_PAGES;
    *remote_twin = (struct remote_twin){{.span = place->span},
                                        vgpu_twin_create(host, place->span, memory, kind, true),
                                        context,
                                        place->context,
                                        0};
    if (remote_twin->twin &&
        vgpu_ranges_insert(&by_host[host->index], &remote_twin->range) == VGPU_OK)
        return remote_twin;
    if (remote_twin->twin)
        vgpu_twin_destroy(remote_twin->twin);
    free(remote_twin);
    return NULL;
}

static void destroy(struct remote_twin *remote_twin)
{
    pthread_mutex_lock(&vgpu_memory_lock);
    vgpu_twin_destroy(remote_twin->twin);
    pthread_mutex_unlock(&vgpu_memory_lock);
    free(remote_twin);
}

CUresult vgpu_remote_twin_create(struct vgpu_call *call, uint64_t address, struct vgpu_twin **twin)
{
    struct vgpu_host *host = call->host;
    uint64_t current = call->thread->current;
    uint64_t context = current && vgpu_id_host(current) == host->index
                           ? vgpu_home_of(current)
                           : vgpu_host_any_context(host);
    bool may_wait = !call->may_restart || !host->pending_callbacks;
    pthread_mutex_lock(&vgpu_memory_lock);
    struct remote_twin *remote_twin =
        vgpu_ranges_find(&by_host[host->index], (struct vgpu_window){address, 1});
    const struct vgpu_place *place = remote_twin ? NULL : vgpu_memory_find_hosted(address);
    bool is_new = place && place->host != host && context;
    if (is_new && may_wait)
        remote_twin = create(host, place, context);
    else if (remote_twin && context && context != remote_twin->context)
        remote_twin->other_user = context;
    pthread_mutex_unlock(&vgpu_memory_lock);
    *twin = remote_twin ? remote_twin->twin : NULL;
    if (!is_new)
        return CUDA_SUCCESS;
    if (!remote_twin)
        return may_wait ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_NOT_READY;
    struct vgpu_window span = remote_twin->range.span;
    uint64_t start = page_start(span.base);
    CUresult result = vgpu_wait_vgpuPinAt(call, context, start, span.base - start + span.size);
    if (result == CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&vgpu_memory_lock);
    vgpu_ranges_remove(&by_host[host->index], &remote_twin->range);
    pthread_mutex_unlock(&vgpu_memory_lock);
    destroy(remote_twin);
    *twin = NULL;
    return result;
}

CUresult vgpu_remote_twins_map_all(struct vgpu_call *call)
{
    for (uint64_t address = 0; (address = vgpu_memory_next_hosted(address));)
        VGPU_CUDA_TRY(vgpu_twin_map(call, address));
    return CUDA_SUCCESS;
}

static CUresult lock_and_create(struct vgpu_call *call, uint64_t address, struct vgpu_twin **twin)
{
    struct vgpu_twins *twins = call->host->twins;
    vgpu_fair_lock(&twins->sending);
    CUresult result = vgpu_remote_twin_create(call, address, twin);
    vgpu_fair_unlock(&twins->sending);
    return result;
}

CUresult vgpu_remote_twin_localize(struct vgpu_call *call, struct vgpu_place *place)
{
    struct vgpu_host *host = vgpu_call_host(call);
    if (!vgpu_place_is_hosted(place) || place->host == host)
        return CUDA_SUCCESS;
    uint64_t address = place->kind == VGPU_REGISTERED ? place->alias : place->span.base;
    CUresult result;
    VGPU_PINNING(call, result, lock_and_create(call, address, &place->twin));
    place->host = host;
    return result || place->twin ? result : CUDA_ERROR_INVALID_VALUE;
}

/* Takes out one that lies at `address`, or else belongs to `context`, and retires its twin. */
static struct remote_twin *take_out(struct vgpu_host *host, uint64_t address, uint64_t context)
{
    vgpu_fair_lock(&host->twins->sending);
    pthread_mutex_lock(&vgpu_memory_lock);
    struct remote_twin *remote_twin =
        address ? vgpu_ranges_find(&by_host[host->index], (struct vgpu_window){address, 1})
                : (struct remote_twin *)LIST_FIRST(&by_host[host->index].all);
    while (!address && remote_twin && remote_twin->context != context &&
           remote_twin->of_owner != context)
        remote_twin = (struct remote_twin *)LIST_NEXT(&remote_twin->range, link);
    if (remote_twin) {
        vgpu_ranges_remove(&by_host[host->index], &remote_twin->range);
        remote_twin->twin->is_retired = true;
    }
    pthread_mutex_unlock(&vgpu_memory_lock);
    vgpu_fair_unlock(&host->twins->sending);
    return remote_twin;
}

/* A host that is lost has nothing left to free. */
static void drop(struct vgpu_call *call, uint64_t address, uint64_t context)
{
    for (unsigned i = 0; vgpu_has_several_hosts() && i < vgpu_process.host_count; i++) {
        for (struct remote_twin *remote_twin;
             (remote_twin = take_out(vgpu_process.hosts[i], address, context));) {
            struct vgpu_call inner = vgpu_call_begin_aside(call, remote_twin->context);
            if (!vgpu_host_is_lost(inner.host))
                vgpu_wait_cuMemFreeHost(
                    &inner, (void *)(uintptr_t)page_start(remote_twin->range.span.base));
            /* Another context's kernels may still hold pointers to it. */
            bool stays = !address && remote_twin->of_owner != context &&
                         remote_twin->twin->is_mapped &&
                         vgpu_context_is_sound(remote_twin->other_user);
            uint64_t base = remote_twin->range.span.base, other_user = remote_twin->other_user;
            pthread_mutex_lock(&vgpu_late_read_lock);
            destroy(remote_twin);
            pthread_mutex_unlock(&vgpu_late_read_lock);
            if (stays) {
                vgpu_route_by_context(&inner, other_user);
                vgpu_twin_map(&inner, base);
            }
            vgpu_call_end_aside(call, &inner);
        }
    }
}

void vgpu_remote_twins_drop(struct vgpu_call *call, const struct vgpu_place *place)
{
    vgpu_memory_close_to_remote_twins(place->span.base, 0);
    drop(call, place->span.base, 0);
}

CUresult vgpu_remote_twins_drop_context(struct vgpu_call *call, uint64_t context)
{
    vgpu_memory_close_to_remote_twins(0, context);
    drop(call, 0, context);
    return CUDA_SUCCESS;
}
