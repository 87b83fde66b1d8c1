#include "stub/cuda/memory/own_pages.h"

#include <string.h>
#include <sys/mman.h>

static bool is_used(const struct vgpu_ranges *allocations, uint64_t start, uint64_t end)
{
    return start < end && vgpu_ranges_find(allocations, (struct vgpu_window){start, end - start});
}

/* The pages of the span that hold nothing else. */
static struct vgpu_window unshared(const struct vgpu_ranges *allocations, struct vgpu_window span)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), end = span.base + span.size;
    uint64_t low = span.base - vgpu_page_skew(span.base), high = end + vgpu_page_skew(-end);
    low += is_used(allocations, low, span.base) ? page : 0;
    high -= is_used(allocations, end, high) ? page : 0;
    return low < high ? (struct vgpu_window){low, high - low} : (struct vgpu_window){end, 0};
}

static bool clear(uint64_t start, uint64_t end)
{
    if (start >= end)
        return true;
    char *bytes = (char *)(uintptr_t)start;
    size_t skew = vgpu_page_skew(start);
    if (mprotect(bytes - skew, skew + (end - start), PROT_READ | PROT_WRITE) != 0)
        return false;
    memset(bytes, 0, end - start);
    return true;
}

bool vgpu_own_pages_map(const struct vgpu_ranges *allocations, struct vgpu_window span)
{
    struct vgpu_window pages = unshared(allocations, span);
    if (pages.size && mmap((void *)(uintptr_t)pages.base, pages.size, PROT_READ | PROT_WRITE,
                           MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED)
        return false;
    return clear(span.base, pages.base) && clear(pages.base + pages.size, span.base + span.size);
}

void vgpu_own_pages_unmap(const struct vgpu_ranges *allocations, struct vgpu_window span)
{
    struct vgpu_window pages = unshared(allocations, span);
    if (pages.size)
        vgpu_window_reclaim(pages);
}
