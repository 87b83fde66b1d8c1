/* Finds a library's kernels, or a module's functions, by name. One name always gives one handle.
 *
 * A lookup is a round trip. Describing them all is one too, but loads each into the device. So that
 * is done only once the lookups have cost about as much as it would. Any thread may call these. */
#ifndef VGPU_STUB_API_KERNEL_TABLE_H
#define VGPU_STUB_API_KERNEL_TABLE_H

#include "stub/cuda/core/object.h"

/* Zero if the caller must ask the host, and then `add` what it finds. */
uint64_t vgpu_kernel_table_find(struct vgpu_call *call, struct vgpu_item *owner, const char *name);

/* Returns the id that the name now has, which is another if a thread was first; zero if there is no
 * memory. `total` is how many the owner has, or zero. */
uint64_t vgpu_kernel_table_add(struct vgpu_item *owner, const char *name, uint64_t id,
                               unsigned total);

/* Makes an item for one of the library's kernels on the call's host, and sends nothing. */
struct vgpu_item *vgpu_kernel_create(struct vgpu_call *call, const struct vgpu_item *library,
                                     const char *name);

/* The id of a kernel that is known to exist, with no round trip. `described` may be null. */
CUresult vgpu_kernel_table_name(struct vgpu_call *call, struct vgpu_item *library, const char *name,
                                const vgpuKernelInfo *described, uint32_t mark, uint64_t *id);

void vgpu_kernel_table_fini(struct vgpu_kernel_table *table);

#endif
