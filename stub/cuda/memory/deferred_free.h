/* Stream-ordered frees that are held back, so that the next allocation of the same size from the
 * same pool on the same stream can have the memory with no round trip. Freeing later in a stream is
 * always safe. They are sent before any call that waits, and before any that could link another
 * stream to theirs, so no query or allocation sees the difference. Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_DEFERRED_FREE_H
#define VGPU_STUB_MEMORY_DEFERRED_FREE_H

#include "codec/base/window.h"
#include "stub/cuda/core/call.h"

/* False for want of memory. */
bool vgpu_deferred_frees_init(struct vgpu_host *host);

/* False if the free must be sent now. */
bool vgpu_deferred_frees_hold(struct vgpu_call *call, struct vgpu_window span, uint64_t pool,
                              CUstream stream);

/* Zero if there is none. */
CUdeviceptr vgpu_deferred_frees_take(struct vgpu_call *call, size_t size, uint64_t pool,
                                     CUstream stream);

/* It may be called between the packing and the sending of another message. */
CUresult vgpu_deferred_frees_send(struct vgpu_call *call);
void vgpu_deferred_frees_end_thread(struct vgpu_host *host);

#endif
