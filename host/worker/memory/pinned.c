#include "host/worker/memory/pinned.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "host/worker/core/host_pages.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/process/address_space.h"

void vgpu_pinned_unmap_private(struct vgpu_session *session, struct vgpu_window span)
{
    span.size = vgpu_whole_pages(span.size);
    if (vgpu_address_space_holds(session->memory->address_space, span))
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
    vgpu_pinned_unmap_private(session, span);
}

/* Pinned memory is this process's own pages, registered, because the client may have to map them
 * too and can't map what cuMemHostAlloc gives. */
CUresult vgpu_pinned_map(struct vgpu_session *session, size_t size, void **out)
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
        vgpu_pinned_unmap_private(session, (struct vgpu_window){(uintptr_t)pages, size});
    }
    *out = pages;
    return result;
}

/* It may lie in what this process holds empty, but over nothing else. */
CUresult vgpu_pinned_map_private(struct vgpu_session *session, struct vgpu_window span)
{
    void *address = (void *)(uintptr_t)span.base;
    if (vgpu_ranges_find(&session->memory->ranges, span))
        return CUDA_ERROR_INVALID_VALUE;
    int placement = vgpu_address_space_holds(session->memory->address_space, span)
                        ? MAP_FIXED
                        : MAP_FIXED_NOREPLACE;
    void *pages = mmap(address, span.size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | placement, -1, 0);
    if (pages != address && pages != MAP_FAILED)
        munmap(pages, span.size);
    return pages == address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
