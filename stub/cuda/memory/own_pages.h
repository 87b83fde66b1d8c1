/* Pages for pinned and managed memory, at the addresses that the host chose. This machine's pages
 * may be larger than the host's, as on Arm, and then neighbours share one. */
#ifndef VGPU_STUB_MEMORY_OWN_PAGES_H
#define VGPU_STUB_MEMORY_OWN_PAGES_H

#include <stddef.h>
#include <unistd.h>

#include "codec/base/ranges.h"

enum {
    VGPU_HOST_PAGE_BYTES = 4096 /* part of the protocol */
};

/* How far into a page it lies: one of this machine's, or one of the host's. */
static inline size_t vgpu_page_skew(uint64_t address)
{
    return address % (size_t)sysconf(_SC_PAGESIZE);
}

static inline size_t vgpu_host_page_skew(uint64_t address)
{
    return address % VGPU_HOST_PAGE_BYTES;
}

/* Makes a reserved span writable zeros, and makes it reserved again. What else is in `allocations`
 * keeps its bytes. Both need vgpu_memory_lock. */
bool vgpu_own_pages_map(const struct vgpu_ranges *allocations, struct vgpu_window span);
void vgpu_own_pages_unmap(const struct vgpu_ranges *allocations, struct vgpu_window span);

#endif
