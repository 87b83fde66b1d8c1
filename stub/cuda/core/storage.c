#include "stub/cuda/core/storage.h"

#include <stdlib.h>

/* A key keeps its node for as long as the context exists, so readers need no lock. */
struct vgpu_stored {
    struct vgpu_stored *next;
    void *key;
    atomic_bool is_set;
    _Atomic(void *) value;
    _Atomic(vgpu_storage_destructor *) destructor;
};

static struct vgpu_stored *find(struct vgpu_context *context, const void *key)
{
    struct vgpu_stored *node = context->storage;
    while (node && node->key != key)
        node = node->next;
    return node;
}

CUresult vgpu_storage_put(struct vgpu_context *context, void *key, void *value,
                          vgpu_storage_destructor *destructor)
{
    pthread_mutex_lock(&vgpu_items.lock);
    struct vgpu_stored *node = find(context, key);
    if (!node) {
        node = calloc(1, sizeof *node);
        if (node) {
            node->next = context->storage;
            node->key = key;
            context->storage = node;
        }
    }
    if (node) {
        node->value = value;
        node->destructor = destructor;
        node->is_set = true;
    }
    pthread_mutex_unlock(&vgpu_items.lock);
    return node ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

bool vgpu_storage_get(struct vgpu_context *context, const void *key, void **value)
{
    const struct vgpu_stored *node = find(context, key);
    if (!node || !node->is_set)
        return false;
    *value = node->value;
    return true;
}

void vgpu_storage_delete(struct vgpu_context *context, const void *key)
{
    struct vgpu_stored *node = find(context, key);
    if (node)
        node->is_set = false;
}

void vgpu_storage_clear(struct vgpu_item *context)
{
    for (struct vgpu_stored *node = context->context.storage; node; node = node->next) {
        vgpu_storage_destructor *destructor = node->destructor;
        if (atomic_exchange(&node->is_set, false) && destructor)
            destructor(vgpu_handle_for(context->base.id), node->key, node->value);
    }
}

void vgpu_storage_fini(struct vgpu_context *context)
{
    for (struct vgpu_stored *node = context->storage, *next; node; node = next) {
        next = node->next;
        free(node);
    }
}
