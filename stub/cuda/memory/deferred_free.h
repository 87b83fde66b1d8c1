/* Stream-ordered frees that are held back, so that the next allocation of the same size from the
 * same pool on the same stream can have the memory with no round trip. Freeing later in a stream is
 * always safe. They are sent before any call that waits, and before any that could link another
 * stream to theirs, so no query or allocation sees the difference. Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_DEFERRED_FREE_H
#define VGPU_STUB_MEMORY_DEFERRED_FREE_H

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "codec/base/window.h"

enum {
    VGPU_DEFERRED_FREE_MAX = 64
};

struct vgpu_call;
struct vgpu_host;
struct vgpu_lane;

struct vgpu_deferred_free {
    struct vgpu_window span;
    uint64_t pool; /* as in vgpu_place */
    uint64_t stream, context;
    struct vgpu_lane *lane; /* for a per-thread stream, which only its lane can name; else null */
};

/* One host's. The lock is held while they are sent, so that no other thread's call overtakes them.
 */
struct vgpu_deferred_frees {
    pthread_mutex_t lock;
    atomic_uint count;
    struct vgpu_deferred_free at[VGPU_DEFERRED_FREE_MAX];
};

/* False if the free must be sent now. */
bool vgpu_deferred_frees_hold(struct vgpu_call *call, struct vgpu_window span, uint64_t pool,
                              CUstream stream);

/* Zero if there is none. */
CUdeviceptr vgpu_deferred_frees_take(struct vgpu_call *call, size_t size, uint64_t pool,
                                     CUstream stream);

/* It may be called between the packing and the sending of another message. */
CUresult vgpu_deferred_frees_free_all(struct vgpu_call *call);
void vgpu_deferred_frees_end_thread(struct vgpu_host *host);

#endif
