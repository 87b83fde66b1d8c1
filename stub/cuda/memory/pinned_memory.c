#include "stub/cuda/memory/pinned_memory.h"

#include "proto/stub_callers.h"

/* A backing starts at the same place in a page as the program's own bytes, to keep their alignment.
 */
CUresult vgpu_pinned_allocate(struct vgpu_call *call, struct vgpu_place *place, unsigned flags)
{
    void *pages = NULL;
    size_t skew = vgpu_page_skew(place->alias);
    CUresult result;
    VGPU_PINNING(call, result,
                 vgpu_wait_cuMemHostAlloc(call, &pages, skew + place->span.size, flags));
    VGPU_CUDA_TRY(result);
    place->span.base = (uintptr_t)pages + skew;
    result = vgpu_memory_add(call, place);
    if (result != CUDA_SUCCESS) {
        vgpu_wait_cuMemFreeHost(call, pages);
        return result;
    }
    return vgpu_process.settings.sync ? vgpu_twin_map(call, place->span.base) : CUDA_SUCCESS;
}

CUresult vgpu_pinned_release(struct vgpu_call *call, const struct vgpu_place *place)
{
    call->host = place->host;
    if (place->takes_remote_twins)
        vgpu_hooks.drop_remote_twins(call, place);
    if (place->twin)
        vgpu_twin_retire(place->twin);
    CUresult result = vgpu_wait_cuMemFreeHost(
        call, (void *)(uintptr_t)(place->span.base - vgpu_page_skew(place->alias)));
    if (result == CUDA_SUCCESS)
        vgpu_memory_forget(place);
    else if (place->twin)
        vgpu_twin_reinstate(place->twin);
    return result;
}
