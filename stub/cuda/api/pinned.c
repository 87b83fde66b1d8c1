/* Pinned and registered memory. */
#include <sys/mman.h>

#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/memory/pinned_memory.h"
#include "stub/cuda/memory/sole_twin.h"

CUresult vgpu_cuMemHostAlloc(struct vgpu_call *call, void **pp, size_t bytesize, unsigned int Flags)
{
    if (!pp)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_place place = {VGPU_PINNED, {0, bytesize}, .flags = Flags};
    VGPU_CUDA_TRY(vgpu_pinned_allocate(call, &place, Flags));
    *pp = bytesize ? (void *)(uintptr_t)place.span.base : NULL;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemAllocHost(struct vgpu_call *call, void **pp, size_t bytesize)
{
    return vgpu_cuMemHostAlloc(call, pp, bytesize, 0);
}

CUresult vgpu_cuMemFreeHost(struct vgpu_call *call, void *p)
{
    struct vgpu_place place = vgpu_memory_locate((uintptr_t)p, false);
    if (place.kind == VGPU_PINNED && place.span.base == (uintptr_t)p)
        return vgpu_pinned_release(call, &place);
    return p ? CUDA_ERROR_INVALID_VALUE : vgpu_wait_cuMemFreeHost(call, NULL);
}

static CUresult register_memory(struct vgpu_call *call, void *p, size_t bytesize,
                                unsigned int Flags)
{
    const unsigned known = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                           CU_MEMHOSTREGISTER_READ_ONLY | CU_MEMHOSTREGISTER_IOMEMORY;
    struct vgpu_window span = {(uintptr_t)p, bytesize};
    size_t skew = vgpu_page_skew(span.base);
    if (!p || !bytesize || (Flags & ~known) || bytesize > UINT64_MAX - span.base ||
        vgpu_memory_locate(span.base, false).kind == VGPU_PINNED ||
        msync((char *)p - skew, skew + bytesize, MS_ASYNC) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (vgpu_memory_locate_backing(span).kind == VGPU_BACKING)
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    if (vgpu_memory_locate(span.base, false).kind != VGPU_PAGEABLE)
        return CUDA_ERROR_INVALID_VALUE;
    if (Flags & CU_MEMHOSTREGISTER_IOMEMORY) {
        vgpu_log(VGPU_LOG_WARN,
                 "cuMemHostRegister: a device on the host can't reach this machine's I/O memory");
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    return vgpu_pinned_register(
        call, &(struct vgpu_place){VGPU_BACKING,
                                   {0, bytesize},
                                   span.base,
                                   .flags = Flags & CU_MEMHOSTREGISTER_PORTABLE,
                                   .is_read_only = Flags & CU_MEMHOSTREGISTER_READ_ONLY});
}

CUresult vgpu_cuMemHostRegister(struct vgpu_call *call, void *p, size_t bytesize,
                                unsigned int Flags)
{
    static pthread_mutex_t registering = PTHREAD_MUTEX_INITIALIZER;
    vgpu_call_disable_cancelling(call);
    pthread_mutex_lock(&registering);
    CUresult result = register_memory(call, p, bytesize, Flags);
    pthread_mutex_unlock(&registering);
    return result;
}

CUresult vgpu_cuMemHostUnregister(struct vgpu_call *call, void *p)
{
    struct vgpu_place backing = vgpu_memory_locate_backing((struct vgpu_window){(uintptr_t)p, 1});
    bool is_allocated = vgpu_memory_locate((uintptr_t)p, false).kind == VGPU_PINNED;
    if (backing.kind != VGPU_BACKING)
        return p && !is_allocated ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED
                                  : CUDA_ERROR_INVALID_VALUE;
    return backing.alias == (uintptr_t)p ? vgpu_pinned_release(call, &backing)
                                         : CUDA_ERROR_INVALID_VALUE;
}

static CUresult find_pinned(struct vgpu_call *call, const void *address, struct vgpu_place *place)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_context_find(call, NULL, &context));
    *place = vgpu_memory_locate((uintptr_t)address, false);
    return place->kind == VGPU_PINNED || place->kind == VGPU_REGISTERED ||
                   place->kind == VGPU_MANAGED
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_cuMemHostGetDevicePointer(struct vgpu_call *call, CUdeviceptr *pdptr, void *p,
                                        unsigned int Flags)
{
    struct vgpu_place place;
    VGPU_CUDA_TRY(find_pinned(call, p, &place));
    if (Flags || !pdptr)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_call_disable_cancelling(call);
    if (place.kind == VGPU_REGISTERED && place.twin && !place.is_read_only)
        VGPU_CUDA_TRY(vgpu_twin_claim(place.twin));
    *pdptr = vgpu_place_alias(&place, (uintptr_t)p);
    return vgpu_twin_map(call, *pdptr);
}

/* With unified addressing, all pinned memory is mapped. */
CUresult vgpu_cuMemHostGetFlags(struct vgpu_call *call, unsigned int *pFlags, void *p)
{
    struct vgpu_place place;
    VGPU_CUDA_TRY(find_pinned(call, p, &place));
    return VGPU_ANSWER(pFlags, place.flags | CU_MEMHOSTALLOC_DEVICEMAP);
}
