#include "host/worker/memory/pinned.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "host/worker/core/host_pages.h"
#include "host/worker/process/address_space.h"

static void *pages_of(const struct vgpu_allocation *allocation)
{
    return (void *)(uintptr_t)allocation->range.span.base;
}

static size_t size_of(const struct vgpu_allocation *allocation)
{
    return vgpu_whole_pages(allocation->range.span.size);
}

static bool punch_hole(const struct vgpu_session *session, struct vgpu_window span)
{
    int file = session->channel.transport->shared_memory;
    return file < 0 || fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)span.base,
                                 (off_t)span.size) == 0;
}

void vgpu_pinned_unmap(struct vgpu_session *session, const struct vgpu_allocation *gone)
{
    size_t guard = gone->is_guarded ? vgpu_whole_pages(1) : 0;
    struct vgpu_window span = {gone->range.span.base - guard, size_of(gone) + 2 * guard};
    /* New pinned memory is taken to hold zeros, so shared pages that stay are cleared. */
    if (gone->is_shared && !punch_hole(session, span))
        memset(pages_of(gone), 0, span.size);
    if (gone->alias)
        munmap((void *)(uintptr_t)gone->alias, size_of(gone));
    if (vgpu_address_space_holds(session->memory->address_space, span))
        vgpu_window_reclaim(span);
    else
        munmap((void *)(uintptr_t)span.base, span.size);
}

CUresult vgpu_pinned_create_shared(struct vgpu_session *session, struct vgpu_allocation *made)
{
    /* The anonymous mapping finds an address, and has the kernel refuse an absurd size. */
    size_t size = made->range.span.size;
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->range.span.base = (uintptr_t)pages;
    int file = session->channel.transport->shared_memory;
    made->is_shared = file >= 0 && mmap(pages, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                                        file, (off_t)(uintptr_t)pages) != MAP_FAILED;
    CUresult result = file < 0 || made->is_shared ? vgpu_host_pages_register(pages, size)
                                                  : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS)
        vgpu_pinned_unmap(session, made);
    return result;
}

/* Only a shared mapping can be given a second address. */
CUresult vgpu_pinned_create_alias(struct vgpu_allocation *made)
{
    void *pages =
        mmap(NULL, size_of(made), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->alias = (uintptr_t)pages;
    return vgpu_host_pages_register(pages, size_of(made));
}

static CUresult create_in_place(const struct vgpu_allocation *made)
{
    return mprotect(pages_of(made), size_of(made), PROT_READ | PROT_WRITE) == 0
               ? vgpu_host_pages_register(pages_of(made), size_of(made))
               : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The guards let the client take a pointer just outside the twin, such as its end, for its own. */
CUresult vgpu_pinned_create_twin(struct vgpu_session *session, struct vgpu_allocation *made)
{
    size_t guard = vgpu_whole_pages(1);
    void *pages =
        made->range.span.size > INT64_MAX
            ? MAP_FAILED
            : mmap(NULL, size_of(made) + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->range.span.base = (uintptr_t)pages + guard;
    made->is_guarded = true;
    CUresult result = made->is_copy_only ? vgpu_pinned_create_alias(made) : create_in_place(made);
    if (result != CUDA_SUCCESS)
        vgpu_pinned_unmap(session, made);
    return result;
}

/* It may lie in what this process holds empty, but over nothing else. */
CUresult vgpu_pinned_reserve(struct vgpu_session *session, const struct vgpu_allocation *made)
{
    struct vgpu_window span = {made->range.span.base, size_of(made)};
    if (vgpu_ranges_find(&session->memory->ranges, span))
        return CUDA_ERROR_INVALID_VALUE;
    return vgpu_address_space_holds(session->memory->address_space, span) ||
                   vgpu_window_reserve(span)
               ? CUDA_SUCCESS
               : CUDA_ERROR_OUT_OF_MEMORY;
}

/* Copies that are under way keep using the alias, so that stays registered. Dropping its page
 * tables loses nothing, and keeps the pages from counting twice as this process's RAM. */
bool vgpu_pinned_expose(const struct vgpu_allocation *twin)
{
    void *alias = (void *)(uintptr_t)twin->alias;
    return mremap(alias, 0, size_of(twin), MREMAP_MAYMOVE | MREMAP_FIXED, pages_of(twin)) !=
               MAP_FAILED &&
           madvise(alias, size_of(twin), MADV_DONTNEED) == 0;
}

CUresult vgpu_pinned_unregister(const struct vgpu_allocation *going)
{
    if (!going->is_copy_only)
        VGPU_CUDA_TRY(vgpu_driver.cuMemHostUnregister(pages_of(going)));
    return going->alias ? vgpu_driver.cuMemHostUnregister((void *)(uintptr_t)going->alias)
                        : CUDA_SUCCESS;
}
