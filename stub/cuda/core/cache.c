#include "stub/cuda/core/cache.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

enum {
    CACHE_BYTES_MAX = 4 << 20
};

struct answer {
    struct vgpu_question question;
    size_t reply_size;
    unsigned char bytes[]; /* the reply, then the request */
};

static int compare(const void *left, const void *right)
{
    const struct vgpu_question *a = left, *b = right;
    if (a->method != b->method)
        return a->method - b->method;
    if (a->context != b->context)
        return a->context < b->context ? -1 : 1;
    if (a->settings != b->settings)
        return a->settings < b->settings ? -1 : 1;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return memcmp(a->request, b->request, a->size);
}

static void empty(struct vgpu_cache *cache)
{
    tdestroy(cache->tree, free);
    cache->tree = NULL;
    cache->bytes = 0;
}

void vgpu_cache_init(struct vgpu_cache *cache)
{
    memset(cache, 0, sizeof *cache);
    pthread_mutex_init(&cache->lock, NULL);
}

const void *vgpu_cache_get(struct vgpu_cache *cache, const struct vgpu_question *question,
                           struct vgpu_arena *arena, size_t *size)
{
    void *copy = NULL;
    pthread_mutex_lock(&cache->lock);
    struct answer **node = tfind(question, &cache->tree, compare);
    if (node) {
        *size = (*node)->reply_size;
        copy = vgpu_arena_alloc(arena, *size);
    }
    if (copy)
        memcpy(copy, (*node)->bytes, *size);
    pthread_mutex_unlock(&cache->lock);
    return copy;
}

void vgpu_cache_put(struct vgpu_cache *cache, const struct vgpu_question *question, uint32_t epoch,
                    const void *reply, size_t size)
{
    size_t total = sizeof(struct answer) + size + question->size;
    struct answer *entry = malloc(total);
    if (!entry)
        return;
    *entry = (struct answer){*question, size};
    memcpy(entry->bytes, reply, size);
    entry->question.request = memcpy(entry->bytes + size, question->request, question->size);

    pthread_mutex_lock(&cache->lock);
    if (cache->bytes + total > CACHE_BYTES_MAX)
        empty(cache);
    struct answer **node = epoch == cache->epoch ? tsearch(entry, &cache->tree, compare) : NULL;
    if (node && *node == entry)
        cache->bytes += total;
    else
        free(entry);
    pthread_mutex_unlock(&cache->lock);
}

void vgpu_cache_clear(struct vgpu_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    cache->epoch++;
    empty(cache);
    pthread_mutex_unlock(&cache->lock);
}
