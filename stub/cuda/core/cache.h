/* The replies to one host's cached calls. Since ids are never reused, no answer outlives what it
 * describes. A call that could change any answer clears them all. A function's setting can change
 * only what is said of its family: a kernel and its functions, which the stub knows by a hash of
 * their name. Any thread may call. */
#ifndef VGPU_STUB_CORE_CACHE_H
#define VGPU_STUB_CORE_CACHE_H

#include <pthread.h>
#include <stdint.h>

#include "codec/base/arena.h"

enum {
    VGPU_ANY_FAMILY = 0, /* of a function that has not been described */
    VGPU_FAMILY_COUNT = 8192,
};

struct vgpu_question {
    uint16_t method;
    uint64_t context;
    uint64_t settings; /* the family and version of the function that it names, if any */
    const void *request;
    size_t size;
};

struct vgpu_cache {
    pthread_mutex_t lock;
    _Atomic uint32_t epoch; /* moves with each clearing */
    void *tree;
    size_t bytes;
    _Atomic uint32_t settings[VGPU_FAMILY_COUNT]; /* how many each has had */
};

/* It moves whenever something that is known of that family may have changed. */
static inline uint32_t vgpu_cache_version(const struct vgpu_cache *cache, unsigned family)
{
    return cache->epoch + cache->settings[family];
}

/* After the setting has been sent. */
static inline void vgpu_cache_note_setting(struct vgpu_cache *cache, unsigned family)
{
    cache->settings[VGPU_ANY_FAMILY]++;
    cache->settings[family]++;
}

void vgpu_cache_init(struct vgpu_cache *cache);

/* A copy of the reply in `arena`, or null. */
const void *vgpu_cache_get(struct vgpu_cache *cache, const struct vgpu_question *question,
                           struct vgpu_arena *arena, size_t *size);

/* `epoch` is from before the question was sent; an answer that may be out of date is dropped. */
void vgpu_cache_put(struct vgpu_cache *cache, const struct vgpu_question *question, uint32_t epoch,
                    const void *reply, size_t size);

void vgpu_cache_clear(struct vgpu_cache *cache);

#endif
