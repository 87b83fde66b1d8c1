/* Pinned and registered memory. */
#ifndef VGPU_STUB_API_PINNED_H
#define VGPU_STUB_API_PINNED_H

#include "stub/cuda/memory/address_map.h"

/* `place` comes with its kind, its size, and for a backing the program's address as its alias. */
CUresult vgpu_pinned_allocate(struct vgpu_call *call, struct vgpu_place *place, unsigned flags);
CUresult vgpu_pinned_release(struct vgpu_call *call, const struct vgpu_place *place);

#endif
