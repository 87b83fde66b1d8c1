/* The replies to one host's cached calls. Any call that could change an answer clears them all,
 * and since ids are never reused, no answer outlives what it describes. Any thread may call. */
#ifndef VGPU_STUB_CORE_CACHE_H
#define VGPU_STUB_CORE_CACHE_H

#include <pthread.h>
#include <stdint.h>

#include "codec/base/arena.h"

struct vgpu_question {
    uint16_t method;
    uint64_t context;
    const void *request;
    size_t size;
};

struct vgpu_cache {
    pthread_mutex_t lock;
    _Atomic uint32_t epoch; /* moves with each clearing */
    void *tree;
    size_t bytes;
};

void vgpu_cache_init(struct vgpu_cache *cache);

/* A copy of the reply in `arena`, or null. */
const void *vgpu_cache_get(struct vgpu_cache *cache, const struct vgpu_question *question,
                           struct vgpu_arena *arena, size_t *size);

/* `epoch` is from before the question was sent; an answer that may be out of date is dropped. */
void vgpu_cache_put(struct vgpu_cache *cache, const struct vgpu_question *question, uint32_t epoch,
                    const void *reply, size_t size);

void vgpu_cache_clear(struct vgpu_cache *cache);

#endif
