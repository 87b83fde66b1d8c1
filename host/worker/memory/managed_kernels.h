/* The two kernels with which the worker reaches managed memory, and the pinned memory that each
 * shares with it. A kernel may start long after the worker has stopped waiting for it, so each
 * first checks whether it is cancelled. */
#ifndef VGPU_WORKER_MEMORY_MANAGED_KERNELS_H
#define VGPU_WORKER_MEMORY_MANAGED_KERNELS_H

#include <stdatomic.h>

#include "codec/cuda/diff.h"

enum {
    VGPU_MANAGED_THREADS = 256, /* in each block */
    VGPU_DIGEST_BATCH_MAX = 4096,
    VGPU_MERGE_BYTES_MAX = VGPU_DIFF_SPAN_MAX + 16,
};

enum vgpu_kernel_state {
    VGPU_KERNEL_QUEUED,
    VGPU_KERNEL_STARTED, /* it sets this before it looks at `is_cancelled` */
    VGPU_KERNEL_DONE,
    VGPU_KERNEL_SKIPPED,
};

struct vgpu_kernel_control {
    _Atomic uint32_t is_cancelled, state;
};

/* `merge`, with one block, writes the bytes that are set in `masks`, and leaves what was there in
 * `values`. It takes `width` bytes at a time, which is 8, 4 or 1, and loses no other write to them.
 */
struct vgpu_merge {
    struct vgpu_kernel_control control;
    uint64_t address;
    uint32_t size, width;
    unsigned char values[VGPU_MERGE_BYTES_MAX], masks[VGPU_MERGE_BYTES_MAX];
};

/* `digest`, with a block for each range, computes vgpu_diff_digest of whole aligned words. It only
 * ever sets its state to started. */
struct vgpu_digests {
    struct vgpu_kernel_control control;
    struct vgpu_digest_range {
        uint64_t address, size, digest;
    } ranges[VGPU_DIGEST_BATCH_MAX];
};

/* Each kernel takes the address of its struct. */
extern const char vgpu_managed_ptx[];

#endif
