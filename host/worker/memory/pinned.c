#include "host/worker/memory/pinned.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "host/worker/core/context.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/write_back.h"
#include "host/worker/process/address_space.h"
#include "proto/worker_bodies.h"

static void unmap(struct vgpu_session *session, struct vgpu_window span)
{
    span.size = vgpu_whole_pages(span.size);
    if (vgpu_address_space_holds(session->address_space, span))
        vgpu_window_reclaim(span);
    else
        munmap((void *)(uintptr_t)span.base, span.size);
}

static bool punch_hole(const struct vgpu_session *session, struct vgpu_window span)
{
    int file = session->channel.transport->shared_memory;
    return file < 0 || fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)span.base,
                                 (off_t)vgpu_whole_pages(span.size)) == 0;
}

/* A new twin is taken to hold zeros, so shared pages that can't be given back are cleared. */
void vgpu_pinned_unmap(struct vgpu_session *session, struct vgpu_window span)
{
    if (!punch_hole(session, span))
        memset((void *)(uintptr_t)span.base, 0, vgpu_whole_pages(span.size));
    unmap(session, span);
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
        result = vgpu_host_pages_register(pages, size);
    if (result != CUDA_SUCCESS) {
        punch_hole(session, (struct vgpu_window){(uintptr_t)pages, size});
        unmap(session, (struct vgpu_window){(uintptr_t)pages, size});
    }
    *out = pages;
    return result;
}

static CUresult allocate(struct vgpu_job *job, void **pages, size_t size,
                         struct vgpu_charge *charge)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, map_pinned(job->session, size, pages)));
    struct vgpu_allocation made = {.range.span = {(uintptr_t)*pages, size},
                                   .kind = VGPU_PINNED,
                                   .context = vgpu_job_home(job),
                                   .charge = charge};
    CUresult result = vgpu_memory_track(job->session, made);
    if (result != CUDA_SUCCESS) {
        VGPU_AWAY(job, vgpu_driver.cuMemHostUnregister(*pages));
        vgpu_pinned_unmap(job->session, made.range.span);
    }
    return result;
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
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(vgpu_charge_open(job, VGPU_ON_HOST, vgpu_whole_pages(bytesize), &charge));
    CUresult result = allocate(job, pp, bytesize, charge);
    if (result != CUDA_SUCCESS)
        vgpu_charge_drop(job->session, charge);
    return result;
}

/* It may lie in what this process holds empty, but over nothing else. */
static CUresult map_at(struct vgpu_session *session, struct vgpu_window span)
{
    void *wanted = (void *)(uintptr_t)span.base;
    if (vgpu_ranges_find(&session->memory, span))
        return CUDA_ERROR_INVALID_VALUE;
    int placement =
        vgpu_address_space_holds(session->address_space, span) ? MAP_FIXED : MAP_FIXED_NOREPLACE;
    void *pages = mmap(wanted, span.size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | placement, -1, 0);
    if (pages != wanted && pages != MAP_FAILED)
        munmap(pages, span.size);
    return pages == wanted ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Until it is tracked, nothing would keep a second call from mapping over it, so there is one at a
 * time. */
static CUresult pin_at(struct vgpu_job *job, struct vgpu_allocation made)
{
    struct vgpu_session *session = job->session;
    struct vgpu_context *context;
    struct vgpu_window span = {made.range.span.base, vgpu_whole_pages(made.range.span.size)};
    VGPU_CUDA_TRY(vgpu_context_enter(job, made.context, &context));
    VGPU_CUDA_TRY(session->is_pinning ? CUDA_ERROR_INVALID_VALUE : map_at(session, span));
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    session->is_pinning = true;
    CUresult result =
        VGPU_AWAY(job, vgpu_host_pages_register((void *)(uintptr_t)span.base, span.size));
    session->is_pinning = false;
    if (result == CUDA_SUCCESS && (result = vgpu_memory_track(session, made)) != CUDA_SUCCESS)
        vgpu_driver.cuMemHostUnregister((void *)(uintptr_t)span.base);
    if (result != CUDA_SUCCESS)
        unmap(session, span);
    return result;
}

CUresult vgpu_serve_vgpuPinAt(struct vgpu_job *job, uint64_t context, CUdeviceptr address,
                              size_t size)
{
    if (!size || size > INT64_MAX || address > INT64_MAX || address != vgpu_whole_pages(address))
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_allocation made = {
        .range.span = {address, size}, .kind = VGPU_PINNED, .context = context};
    VGPU_CUDA_TRY(vgpu_charge_open(job, VGPU_ON_HOST, vgpu_whole_pages(size), &made.charge));
    CUresult result = pin_at(job, made);
    if (result != CUDA_SUCCESS)
        vgpu_charge_drop(job->session, made.charge);
    return result;
}

static struct vgpu_allocation *find_start(struct vgpu_session *session, const void *pages)
{
    struct vgpu_allocation *found = vgpu_memory_find_twin(session, (uintptr_t)pages, 1);
    return found && found->kind == VGPU_PINNED && found->range.span.base == (uintptr_t)pages ? found
                                                                                             : NULL;
}

/* The driver's own free waits for work that may use the pages, and unregistering need not. So this
 * frees something of the driver's. To synchronize the context would ruin any capture in it, but a
 * program that has run out of pinned memory must be able to free some. */
static CUresult wait_as_a_free_does(void)
{
    void *page;
    CUresult result = vgpu_driver.cuMemHostAlloc(&page, 1, CU_MEMHOSTALLOC_PORTABLE);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return vgpu_driver.cuCtxSynchronize();
    return result ? result : vgpu_driver.cuMemFreeHost(page);
}

CUresult vgpu_serve_cuMemFreeHost(struct vgpu_job *job, void *p)
{
    struct vgpu_session *session = job->session;
    struct vgpu_allocation *allocation = find_start(session, p), going = {0};
    if (!allocation)
        return p ? CUDA_ERROR_INVALID_VALUE : VGPU_AWAY(job, vgpu_driver.cuMemFreeHost(NULL));
    vgpu_context_bind(job, allocation->context);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(VGPU_AWAY(job, wait_as_a_free_does()));
    vgpu_job_set_capture_mode(job, job->lane->capture_mode);
    vgpu_write_back_all(job);
    allocation = find_start(session, p);
    if (allocation)
        going = vgpu_memory_take_out(session, allocation);
    if (!going.range.span.size)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_context_bind(job, going.context);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuMemHostUnregister(p));
    if (result == CUDA_SUCCESS)
        vgpu_pinned_unmap(session, going.range.span);
    return vgpu_memory_end_free(session, &going, result);
}
