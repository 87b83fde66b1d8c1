/* Which pages the process has written, from the kernel: userfaultfd write-protects them in its
 * asynchronous mode, where a write just lifts the protection, and PAGEMAP_SCAN finds those and
 * protects them again. No signal is raised, and system calls can write too. It takes Linux 6.7, and
 * a sandbox may forbid it.
 *
 * A disk or a network card writes a page some time after Linux has pinned it for that, and only the
 * pinning counts as a write. So a page stays dirty for a second, and for as long as the
 * process has long-term pins (io_uring, RDMA) or a file open with O_DIRECT. The caller serializes
 * these. */
#ifndef VGPU_STUB_MEMORY_DIRTY_PAGES_H
#define VGPU_STUB_MEMORY_DIRTY_PAGES_H

#include <stddef.h>

#include "codec/base/window.h"

/* Starts as zeros. */
struct vgpu_dirty_pages {
    bool was_probed;
    int faults, pagemap;
};

struct vgpu_page_watch;

/* For private pages from the start of `span`, until they are unmapped. Every page starts out as
 * dirty. `unwatch` accepts null. Null if the kernel won't, or if comparing the span would be as
 * quick.
 */
struct vgpu_page_watch *vgpu_dirty_pages_watch(struct vgpu_dirty_pages *pages,
                                               struct vgpu_window span);
void vgpu_dirty_pages_unwatch(const struct vgpu_dirty_pages *pages, struct vgpu_page_watch *watch);
struct vgpu_window vgpu_dirty_pages_span(const struct vgpu_page_watch *watch);

/* `refresh` asks the kernel. `next` then gives the first dirty run from offset `*start` on, and is
 * false if there is none. `cool` follows once all have been compared. */
void vgpu_dirty_pages_refresh(struct vgpu_dirty_pages *pages, struct vgpu_page_watch *watch);
bool vgpu_dirty_pages_next(const struct vgpu_page_watch *watch, size_t *start, size_t *end);
void vgpu_dirty_pages_cool(struct vgpu_page_watch *watch);

#endif
