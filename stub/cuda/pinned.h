/* Pinned and registered memory, and the mirrors of pageable memory that graphs copy. */
#ifndef VGPU_STUB_PINNED_H
#define VGPU_STUB_PINNED_H

#include "stub/cuda/memory.h"

/* The backing of a mirror that holds all of the span, made if need be. It lasts as the current
 * context does. */
CUresult vgpu_mirror_find(struct vgpu_call *call, struct vgpu_window span,
                          struct vgpu_place *backing);

#endif
