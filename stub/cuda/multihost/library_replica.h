/* A library is loaded on one host at first, and on each other when a call there first names it or
 * one of its kernels. This is for a program with several hosts. Any thread may call these. */
#ifndef VGPU_STUB_MULTIHOST_LIBRARY_REPLICA_H
#define VGPU_STUB_MULTIHOST_LIBRARY_REPLICA_H

#include "stub/cuda/core/image.h"
#include "stub/cuda/core/object.h"

/* After its first load, on the call's host. Takes over `image`. */
CUresult vgpu_replica_create(struct vgpu_call *call, struct vgpu_item *library,
                             struct vgpu_image *image, const struct vgpu_jit *jit);
void vgpu_replica_destroy(struct vgpu_replica *replica);

/* As a library's or a kernel's handle is packed. A failure goes to the call's coder. */
void vgpu_replica_here(struct vgpu_call *call, struct vgpu_item *item);

/* Each host would have its own copy of a managed variable, so a library keeps to one once the
 * program has one of those. */
CUresult vgpu_replica_no_further(struct vgpu_call *call, CUlibrary library);

/* Unloads it from all but one host, to which it routes the call. */
CUresult vgpu_replica_withdraw(struct vgpu_call *call, const struct vgpu_item *library);

#endif
