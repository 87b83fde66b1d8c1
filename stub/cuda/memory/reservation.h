/* Keeps the addresses that hosts use empty in this process, so that none can be mistaken for the
 * program's own. Most lie in a host's window. Needs vgpu_memory_lock. */
#ifndef VGPU_STUB_MEMORY_RESERVATION_H
#define VGPU_STUB_MEMORY_RESERVATION_H

#include "stub/cuda/core/process.h"

/* False if the program, or another host, already has some of the span. What lies outside the host's
 * window is reserved for good, since a driver uses the same addresses again and again. `is_mapped`
 * says that the program will touch it. */
bool vgpu_reservation_cover(struct vgpu_host *host, struct vgpu_window span, bool is_mapped);

/* Null if no host has the address. */
struct vgpu_host *vgpu_reservation_holder(uint64_t address);

#endif
