#include "stub/cuda/memory/pinned_memory.h"

#include "proto/stub_callers.h"
#include "stub/cuda/memory/shared_pages.h"
#include "stub/cuda/memory/twin_exchange.h"

static CUresult allocate_shared(struct vgpu_call *call, struct vgpu_place *place, unsigned flags)
{
    void *pages = NULL;
    CUresult result = vgpu_wait_cuMemHostAlloc(call, &pages, place->span.size, flags);
    place->span.base = (uintptr_t)pages;
    return result;
}

/* A backing starts at the same place in a page as the program's own bytes, to keep their alignment.
 */
static CUresult allocate_twin(struct vgpu_call *call, struct vgpu_place *place)
{
    size_t skew = vgpu_host_page_skew(place->alias);
    CUdeviceptr pages = 0;
    place->is_copy_only = !place->is_graph_twin &&
                          !vgpu_twin_starts_mapped(vgpu_call_host(call)->twins, place->span.size);
    CUresult result =
        vgpu_wait_vgpuTwinAllocate(call, &pages, skew + place->span.size, !place->is_copy_only);
    place->span.base = pages + skew;
    return result;
}

/* After the host has allocated it. */
static CUresult add(struct vgpu_call *call, struct vgpu_place *place)
{
    void *pages = (void *)(uintptr_t)(place->span.base - vgpu_host_page_skew(place->alias));
    CUresult result = vgpu_memory_add(call, place);
    if (result != CUDA_SUCCESS && place->twin)
        vgpu_pinned_release(call, place);
    else if (result != CUDA_SUCCESS)
        vgpu_wait_cuMemFreeHost(call, pages);
    return result;
}

CUresult vgpu_pinned_allocate(struct vgpu_call *call, struct vgpu_place *place, unsigned flags)
{
    const unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    bool is_shared = place->kind == VGPU_PINNED &&
                     vgpu_call_host(call)->session.channel.transport->shared_memory >= 0;
    /* The host judges a request that needs no pages. */
    bool is_twin = !is_shared && place->span.size && !(flags & ~known);
    CUresult result;
    VGPU_PINNING(call, result,
                 is_twin ? allocate_twin(call, place) : allocate_shared(call, place, flags));
    return result ? result : add(call, place);
}

/* The twin that follows a failure meets the host's reasons again, so those are not logged here. */
static bool try_sharing(struct vgpu_call *call, struct vgpu_place place)
{
    place.span.base = place.alias;
    place.is_shared = true;
    uint64_t offset = vgpu_pages_find_offset(vgpu_call_host(call), place.span);
    if (!offset)
        return false;
    call->is_tentative = true;
    CUresult result = vgpu_wait_vgpuShareAt(call, place.span.base, place.span.size, offset);
    call->is_tentative = false;
    if (result != CUDA_SUCCESS || add(call, &place) != CUDA_SUCCESS)
        return false;
    if (vgpu_pages_share(call->host, place.span, offset))
        return true;
    vgpu_pinned_release(call, &place);
    return false;
}

/* A page has one twin in place at most. Another host could not be sure of having the address. */
CUresult vgpu_pinned_register(struct vgpu_call *call, struct vgpu_place *place)
{
    if (vgpu_call_host(call)->twins->maps_all)
        return vgpu_pinned_allocate(call, place, 0);
    if (try_sharing(call, *place))
        return CUDA_SUCCESS;
    uint64_t start = place->alias - vgpu_host_page_skew(place->alias),
             end = place->alias + place->span.size;
    struct vgpu_window pages = {start, end + vgpu_host_page_skew(-end) - start};
    bool in_place =
        !vgpu_has_several_hosts() && vgpu_memory_locate_backing(pages).kind != VGPU_BACKING;
    CUdeviceptr address = 0;
    CUresult result;
    VGPU_PINNING(
        call, result,
        vgpu_wait_vgpuTwinRegister(call, &address, place->alias, place->span.size, in_place));
    VGPU_CUDA_TRY(result);
    place->span.base = address;
    place->is_copy_only = true;
    VGPU_CUDA_TRY(add(call, place));
    result = vgpu_twin_map_if_due(call, place->twin);
    if (result != CUDA_SUCCESS)
        vgpu_pinned_release(call, place);
    return result;
}

CUresult vgpu_pinned_release(struct vgpu_call *call, const struct vgpu_place *place)
{
    call->host = place->host;
    if (place->takes_remote_twins)
        vgpu_hooks.drop_remote_twins(call, place);
    struct vgpu_twin *twin = vgpu_memory_begin_free(place);
    vgpu_exchange_flush(call, twin);
    if (twin)
        vgpu_twin_retire(twin);
    CUresult result = vgpu_wait_cuMemFreeHost(
        call, (void *)(uintptr_t)(place->span.base - vgpu_host_page_skew(place->alias)));
    if (result == CUDA_SUCCESS)
        vgpu_memory_forget(place);
    else if (twin)
        vgpu_twin_reinstate(twin);
    return result;
}
