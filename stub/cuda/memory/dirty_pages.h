/* Which pages the process has written, from the kernel: userfaultfd write-protects them in its
 * asynchronous mode, where a write just lifts the protection, and PAGEMAP_SCAN finds those and
 * protects them again. No signal is raised, and system calls can write too. It takes Linux 6.7, and
 * a sandbox may forbid it. The caller serializes these. */
#ifndef VGPU_STUB_MEMORY_DIRTY_PAGES_H
#define VGPU_STUB_MEMORY_DIRTY_PAGES_H

#include <stddef.h>

#include "codec/base/window.h"

enum {
    VGPU_DIRTY_PAGES_RUN_MAX = 64
};

/* Starts as zeros. */
struct vgpu_dirty_pages {
    bool was_probed;
    int faults, pagemap;
};

/* For a private mapping that starts at `span`, until it is unmapped. Every page starts out as
 * written. False if the kernel won't, or if comparing the span would be as quick. */
bool vgpu_dirty_pages_watch(struct vgpu_dirty_pages *written, struct vgpu_window span);

/* Takes runs of written pages from `*next` on, and advances that, up to `end` or its page's end. */
bool vgpu_dirty_pages_take(struct vgpu_dirty_pages *written, uint64_t *next, uint64_t end,
                           struct vgpu_window runs[VGPU_DIRTY_PAGES_RUN_MAX], size_t *count);

#endif
