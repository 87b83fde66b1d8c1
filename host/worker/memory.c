#include "host/worker/memory.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "host/worker/context.h"
#include "host/worker/twin.h"
#include "proto/worker_bodies.h"

static struct vgpu_allocation *find(struct vgpu_session *session, CUdeviceptr address)
{
    return vgpu_ranges_find(&session->memory, (struct vgpu_window){address, 1});
}

static struct vgpu_allocation *find_start(struct vgpu_session *session, CUdeviceptr address,
                                          enum vgpu_resource resource)
{
    struct vgpu_allocation *found = find(session, address);
    return found && found->range.span.base == address && found->resource == resource ? found : NULL;
}

bool vgpu_owns(struct vgpu_job *job, CUdeviceptr address, size_t size)
{
    if (!size)
        return true;
    const struct vgpu_allocation *allocation = find(job->session, address);
    CUdeviceptr base = allocation ? allocation->range.span.base : 0;
    size_t length = allocation ? allocation->range.span.size : 0;
    CUresult result = CUDA_SUCCESS;
    if (!allocation)
        result = vgpu_driver.cuMemGetAddressRange(&base, &length, address);
    if (result == CUDA_ERROR_NOT_FOUND ||
        (!result && !vgpu_window_holds((struct vgpu_window){base, length}, address, size)))
        result = CUDA_ERROR_INVALID_VALUE;
    vgpu_coder_fail(&job->coder, result);
    return result == CUDA_SUCCESS;
}

bool vgpu_owns_rows(struct vgpu_job *job, CUdeviceptr address, size_t pitch, size_t element_size,
                    size_t width, size_t height)
{
    uint64_t row, extent = 0;
    bool fits = !__builtin_mul_overflow(width, element_size, &row) &&
                vgpu_rows_extent(pitch, row, height, &extent);
    return vgpu_coder_expect(&job->coder, fits) && vgpu_owns(job, address, extent);
}

struct vgpu_allocation *vgpu_memory_find_pinned(struct vgpu_session *session, CUdeviceptr address,
                                                size_t size)
{
    struct vgpu_allocation *allocation = find(session, address);
    bool holds = allocation && allocation->resource == VGPU_PINNED_MEMORY &&
                 vgpu_window_holds(allocation->range.span, address, size);
    return holds ? allocation : NULL;
}

static void untrack(struct vgpu_session *session, struct vgpu_allocation *allocation)
{
    vgpu_ledger_refund(&session->ledger, allocation->resource, allocation->range.span.size);
    vgpu_ranges_remove(&session->memory, &allocation->range);
    if (allocation->shadow)
        LIST_REMOVE(allocation, tracked);
    free(allocation->shadow);
    free(allocation);
}

static CUresult track(struct vgpu_session *session, struct vgpu_allocation made)
{
    /* What the driver gives out again it has freed, though the freeing thread is not back yet. */
    struct vgpu_allocation *allocation;
    while ((allocation = vgpu_ranges_find(&session->memory, made.range.span)))
        untrack(session, allocation);
    allocation = malloc(sizeof *allocation);
    if (allocation)
        *allocation = made;
    if (!allocation || vgpu_ranges_insert(&session->memory, &allocation->range) != VGPU_OK) {
        free(allocation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    vgpu_ledger_charge(&session->ledger, made.resource, made.range.span.size);
    return CUDA_SUCCESS;
}

static CUresult track_device(struct vgpu_job *job, CUdeviceptr address, size_t size)
{
    struct vgpu_allocation made = {
        .range.span = {address, size}, .resource = VGPU_DEVICE_MEMORY, .context = job->context};
    CUresult result = size ? track(job->session, made) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS)
        VGPU_AWAY(job, vgpu_driver.cuMemFree(address));
    return result;
}

CUresult vgpu_serve_cuMemAlloc(struct vgpu_job *job, CUdeviceptr *dptr, size_t bytesize)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemAlloc(dptr, bytesize)));
    return track_device(job, *dptr, bytesize);
}

CUresult vgpu_serve_cuMemAllocPitch(struct vgpu_job *job, CUdeviceptr *dptr, size_t *pPitch,
                                    size_t WidthInBytes, size_t Height,
                                    unsigned int ElementSizeBytes)
{
    if (!dptr || !pPitch)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(
        job, vgpu_driver.cuMemAllocPitch(dptr, pPitch, WidthInBytes, Height, ElementSizeBytes)));
    return track_device(job, *dptr, *pPitch * Height);
}

CUresult vgpu_serve_cuMemFree(struct vgpu_job *job, CUdeviceptr dptr)
{
    struct vgpu_allocation *allocation = find_start(job->session, dptr, VGPU_DEVICE_MEMORY);
    if (!allocation)
        return dptr ? CUDA_ERROR_INVALID_VALUE : VGPU_AWAY(job, vgpu_driver.cuMemFree(0));
    struct vgpu_allocation going = *allocation;
    untrack(job->session, allocation);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemFree(dptr));
    if (result != CUDA_SUCCESS)
        track(job->session, going);
    return result;
}

static size_t whole_pages(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

static void unmap_pinned(struct vgpu_session *session, struct vgpu_window span)
{
    int file = session->channel.transport->shared_memory;
    if (file >= 0)
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)span.base,
                  (off_t)whole_pages(span.size));
    munmap((void *)(uintptr_t)span.base, span.size);
}

/* Pinned memory is this process's own pages, registered, because the client may have to map them
 * too and can't map what cuMemHostAlloc gives. */
static CUresult map_pinned(struct vgpu_session *session, size_t size, void **out)
{
    /* The anonymous mapping finds an address, and has the kernel refuse an absurd size. */
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    int file = session->channel.transport->shared_memory;
    CUresult result = CUDA_SUCCESS;
    if (file >= 0 && mmap(pages, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
                          (off_t)(uintptr_t)pages) == MAP_FAILED)
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        result = vgpu_driver.cuMemHostRegister(
            pages, whole_pages(size), CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (result != CUDA_SUCCESS)
        unmap_pinned(session, (struct vgpu_window){(uintptr_t)pages, size});
    *out = pages;
    return result;
}

static CUresult check_same_address(void *pages)
{
    CUdeviceptr on_device;
    VGPU_CUDA_TRY(vgpu_driver.cuMemHostGetDevicePointer(&on_device, pages, 0));
    if (on_device == (uintptr_t)pages)
        return CUDA_SUCCESS;
    vgpu_log(VGPU_LOG_ERROR, "cuMemHostAlloc: this device can't use host addresses for registered "
                             "memory, which vgpu needs for pinned memory");
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult vgpu_serve_cuMemHostAlloc(struct vgpu_job *job, void **pp, size_t bytesize,
                                   unsigned int Flags)
{
    const unsigned known =
        CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
    if (!pp || (Flags & ~known))
        return CUDA_ERROR_INVALID_VALUE;
    if (!bytesize)
        return VGPU_AWAY(job, vgpu_driver.cuMemHostAlloc(pp, 0, Flags));
    VGPU_CUDA_TRY(VGPU_AWAY(job, map_pinned(job->session, bytesize, pp)));
    struct vgpu_allocation made = {.range.span = {(uintptr_t)*pp, bytesize},
                                   .resource = VGPU_PINNED_MEMORY,
                                   .context = job->context};
    CUresult result = check_same_address(*pp);
    if (result == CUDA_SUCCESS)
        result = track(job->session, made);
    if (result != CUDA_SUCCESS) {
        vgpu_driver.cuMemHostUnregister(*pp);
        unmap_pinned(job->session, made.range.span);
    }
    return result;
}

CUresult vgpu_serve_cuMemFreeHost(struct vgpu_job *job, void *p)
{
    struct vgpu_session *session = job->session;
    if (!find_start(session, (uintptr_t)p, VGPU_PINNED_MEMORY))
        return p ? CUDA_ERROR_INVALID_VALUE : VGPU_AWAY(job, vgpu_driver.cuMemFreeHost(NULL));
    /* The driver's own free waits for work that may use the pages, and unregistering need not. */
    vgpu_context_drain_all(job);
    vgpu_twin_deliver(job);
    vgpu_twin_lock(job);
    struct vgpu_allocation *allocation = find_start(session, (uintptr_t)p, VGPU_PINNED_MEMORY);
    CUresult result = CUDA_ERROR_INVALID_VALUE;
    if (allocation) {
        vgpu_context_bind(job, allocation->context);
        result = VGPU_AWAY(job, vgpu_driver.cuMemHostUnregister(p));
    }
    /* Pinned allocations go only under the delivery lock, so this one is still there. */
    if (result == CUDA_SUCCESS) {
        unmap_pinned(session, allocation->range.span);
        untrack(session, allocation);
    }
    vgpu_twin_unlock(job);
    return result;
}

void vgpu_memory_forget_context(struct vgpu_session *session, uint64_t context)
{
    for (struct vgpu_range *range = LIST_FIRST(&session->memory.all), *next; range; range = next) {
        struct vgpu_allocation *allocation = (struct vgpu_allocation *)range;
        next = LIST_NEXT(range, link);
        if (allocation->context != context)
            continue;
        if (allocation->resource == VGPU_PINNED_MEMORY)
            unmap_pinned(session, range->span);
        untrack(session, allocation);
    }
}
