/* A bounded queue of bytes from one thread to another in the same process. Each works on the bytes
 * in place, with no lock held. Any thread may call `size` and `fail`. */
#ifndef VGPU_TRANSPORT_BYTE_QUEUE_H
#define VGPU_TRANSPORT_BYTE_QUEUE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "codec/base/status.h"

enum {
    VGPU_BYTE_QUEUE_BYTES = 512 << 10
};

struct vgpu_byte_queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t written, read;
    _Atomic size_t size;
    size_t room_wanted, bytes_wanted; /* by a thread that waits; else zero */
    vgpu_status failure;
    unsigned char bytes[VGPU_BYTE_QUEUE_BYTES];
};

struct vgpu_byte_run {
    unsigned char *bytes;
    size_t size;
};

/* It touches none of the bytes, so a queue that is never used takes no memory. */
void vgpu_byte_queue_init(struct vgpu_byte_queue *queue);
void vgpu_byte_queue_fini(struct vgpu_byte_queue *queue);

/* The writer's. `reserve` waits until `size` bytes are free, or half the queue if that is less, and
 * gives a run of at most that many. `add` passes on the first `size` bytes of the run. */
VGPU_MUST_CHECK vgpu_status vgpu_byte_queue_reserve(struct vgpu_byte_queue *queue, size_t size,
                                                    struct vgpu_byte_run *run);
void vgpu_byte_queue_add(struct vgpu_byte_queue *queue, size_t size);

/* The reader's. `peek` waits likewise for `least` bytes, and gives a run of at most `most`. */
VGPU_MUST_CHECK vgpu_status vgpu_byte_queue_peek(struct vgpu_byte_queue *queue, size_t least,
                                                 size_t most, struct vgpu_byte_run *run);
void vgpu_byte_queue_drop(struct vgpu_byte_queue *queue, size_t size);

static inline size_t vgpu_byte_queue_size(const struct vgpu_byte_queue *queue)
{
    return queue->size;
}

/* Makes waiting and later calls fail. The first failure stays. */
void vgpu_byte_queue_fail(struct vgpu_byte_queue *queue, vgpu_status why);

#endif
