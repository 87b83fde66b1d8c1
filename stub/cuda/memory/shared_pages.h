/* Over shm, registered memory needs no twin if its pages move into the memory that the worker
 * shares. It is then as fast as pinned memory, and keeps its order with that. The pages move back
 * when they are unregistered, and a forked child gets a copy, as it does of pages that a driver has
 * pinned.
 *
 * A move must lose no write. So the program must have one thread, or else the right to use
 * userfaultfd in full, which makes other threads' writes and system calls wait. There is one host,
 * and any thread may call these. */
#ifndef VGPU_STUB_MEMORY_SHARED_PAGES_H
#define VGPU_STUB_MEMORY_SHARED_PAGES_H

#include "stub/cuda/core/process.h"

/* Where in the shared memory the span is to go. Zero unless it is whole private pages that no
 * device may be writing, and a move can be safe. */
uint64_t vgpu_pages_find_offset(const struct vgpu_host *host, struct vgpu_window span);

/* After the worker has pinned the shared pages. Even if this fails, `give_up` is due once the
 * worker has let go of them. `unshare` then moves back all that have been given up. */
bool vgpu_pages_share(const struct vgpu_host *host, struct vgpu_window span, uint64_t offset);
void vgpu_pages_give_up(struct vgpu_window span);
void vgpu_pages_unshare(void);

#endif
