#include "host/worker/memory/pinned.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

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

struct vgpu_given_back {
    SLIST_ENTRY(vgpu_given_back) link;
    struct vgpu_window span;
};

static void give_back(struct vgpu_address_map *memory, struct vgpu_window span)
{
    struct vgpu_given_back *pages = malloc(sizeof *pages);
    memory->has_lost_count |= !pages;
    if (pages) {
        pages->span = span;
        SLIST_INSERT_HEAD(&memory->given_back, pages, link);
    }
}

bool vgpu_pinned_were_cleared(struct vgpu_session *session)
{
    int file = session->channel.transport->shared_memory;
    for (struct vgpu_given_back *pages; (pages = SLIST_FIRST(&session->memory->given_back));
         free(pages)) {
        off_t data = lseek(file, (off_t)pages->span.base, SEEK_DATA);
        if (data < 0 ? errno != ENXIO : vgpu_window_holds(pages->span, (uint64_t)data, 1))
            return false;
        SLIST_REMOVE_HEAD(&session->memory->given_back, link);
    }
    return !session->memory->has_lost_count;
}

void vgpu_pinned_unmap(struct vgpu_session *session, const struct vgpu_allocation *gone)
{
    size_t guard = gone->is_guarded ? vgpu_whole_pages(1) : 0;
    struct vgpu_window span = {gone->range.span.base - guard, size_of(gone) + 2 * guard};
    if (gone->is_shared && gone->is_in_place)
        give_back(session->memory, (struct vgpu_window){gone->offset, span.size});
    /* New pinned memory is taken to hold zeros, so shared pages that stay are cleared. */
    if (gone->is_shared && !gone->is_in_place && !punch_hole(session, span))
        memset(pages_of(gone), 0, span.size);
    if (gone->alias)
        munmap((void *)(uintptr_t)gone->alias, size_of(gone));
    if (vgpu_address_space_holds(session->memory->address_space, span))
        vgpu_window_reclaim(span);
    else
        munmap((void *)(uintptr_t)span.base, span.size);
}

CUresult vgpu_pinned_map_shared(struct vgpu_session *session, struct vgpu_allocation *made)
{
    made->is_shared =
        mmap(pages_of(made), size_of(made), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             session->channel.transport->shared_memory,
             (off_t)(made->is_in_place ? made->offset : made->range.span.base)) != MAP_FAILED;
    return made->is_shared ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_pinned_register(const struct vgpu_allocation *made)
{
    return vgpu_host_pages_register(made->alias ? (void *)(uintptr_t)made->alias : pages_of(made),
                                    size_of(made));
}

CUresult vgpu_pinned_create_shared(struct vgpu_session *session, struct vgpu_allocation *made)
{
    /* The anonymous mapping finds an address, and has the kernel refuse an absurd size. */
    size_t size = made->range.span.size;
    void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->range.span.base = (uintptr_t)pages;
    bool can_share = session->channel.transport->shared_memory >= 0;
    CUresult result = can_share ? vgpu_pinned_map_shared(session, made) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = vgpu_pinned_register(made);
    if (result != CUDA_SUCCESS)
        vgpu_pinned_unmap(session, made);
    return result;
}

/* Only a shared mapping can be given a second address. */
CUresult vgpu_pinned_map_alias(struct vgpu_allocation *made)
{
    void *pages =
        mmap(NULL, size_of(made), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->alias = (uintptr_t)pages;
    return CUDA_SUCCESS;
}

/* With no neighbour the page is still a mapping of its own, or to lend it would keep all the rest.
 */
static bool join(struct vgpu_session *session, const struct vgpu_allocation *made,
                 struct vgpu_window original, size_t offset)
{
    size_t page = vgpu_whole_pages(1);
    uint64_t start = original.base / page * page + offset;
    unsigned char *own = (unsigned char *)(uintptr_t)(made->alias + offset);
    const struct vgpu_allocation *neighbour = vgpu_memory_find_twin(session, start, 1);
    if (!neighbour || !neighbour->is_in_place || !neighbour->has_edges ||
        (start != neighbour->range.span.base &&
         start != neighbour->range.span.base + size_of(neighbour) - page))
        return mmap(own, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1,
                    0) != MAP_FAILED;
    void *theirs = (void *)(uintptr_t)(neighbour->alias + (start - neighbour->range.span.base));
    if (mremap(theirs, 0, page, MREMAP_MAYMOVE | MREMAP_FIXED, own) == MAP_FAILED)
        return false;
    size_t first = offset ? 0 : original.base - start;
    memset(own + first, 0, VGPU_MIN(original.base + original.size - start, page) - first);
    return true;
}

CUresult vgpu_pinned_join_neighbours(struct vgpu_session *session, struct vgpu_allocation *made,
                                     struct vgpu_window original)
{
    size_t last = size_of(made) - vgpu_whole_pages(1);
    made->has_edges = original.size != size_of(made);
    bool is_joined = !made->has_edges || (join(session, made, original, 0) &&
                                          (!last || join(session, made, original, last)));
    return is_joined ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The guards let the client take a pointer just outside the twin, such as its end, for its own. */
CUresult vgpu_pinned_reserve_anywhere(struct vgpu_allocation *made)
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
    return CUDA_SUCCESS;
}

CUresult vgpu_pinned_create_twin(struct vgpu_session *session, struct vgpu_allocation *made)
{
    VGPU_CUDA_TRY(vgpu_pinned_reserve_anywhere(made));
    CUresult result = CUDA_SUCCESS;
    if (made->is_copy_only)
        result = vgpu_pinned_map_alias(made);
    else if (mprotect(pages_of(made), size_of(made), PROT_READ | PROT_WRITE) != 0)
        result = CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        result = vgpu_pinned_register(made);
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

static bool expose_part(const struct vgpu_allocation *twin, size_t start, size_t end)
{
    return start >= end ||
           mremap((char *)(uintptr_t)twin->alias + start, 0, end - start,
                  MREMAP_MAYMOVE | MREMAP_FIXED, (char *)pages_of(twin) + start) != MAP_FAILED;
}

/* Copies that are under way keep using the alias, so that stays registered. Dropping its page
 * tables loses nothing, and keeps the pages from counting twice as this process's RAM. */
bool vgpu_pinned_expose(const struct vgpu_allocation *twin)
{
    size_t edge = twin->has_edges ? vgpu_whole_pages(1) : 0, size = size_of(twin);
    return expose_part(twin, 0, edge) && expose_part(twin, edge, size - edge) &&
           expose_part(twin, size - edge, size) &&
           madvise((void *)(uintptr_t)twin->alias, size, MADV_DONTNEED) == 0;
}

CUresult vgpu_pinned_unregister(const struct vgpu_allocation *going)
{
    if (!going->is_copy_only)
        VGPU_CUDA_TRY(vgpu_driver.cuMemHostUnregister(pages_of(going)));
    return going->alias ? vgpu_driver.cuMemHostUnregister((void *)(uintptr_t)going->alias)
                        : CUDA_SUCCESS;
}
