#include "stub/cuda/core/alias.h"

#include <search.h>

static void *aliases; /* a tsearch tree, under the table's lock */

static int compare(const void *left, const void *right)
{
    const struct vgpu_item *a = left, *b = right;
    return (a->executable.on_device > b->executable.on_device) -
           (a->executable.on_device < b->executable.on_device);
}

CUresult vgpu_alias_create(CUgraphExec *handle, uint64_t value)
{
    pthread_mutex_lock(&vgpu_items.lock);
    struct vgpu_item *item = vgpu_item_find(VGPU_EXECUTABLE, vgpu_id_of(*handle)), **node = NULL;
    if (item) {
        item->executable.on_device = value;
        node = tsearch(item, &aliases, compare);
    }
    /* What the driver gives out again it has freed, though the freeing thread has yet to hear. */
    if (node)
        *node = item;
    pthread_mutex_unlock(&vgpu_items.lock);
    *handle = node ? vgpu_handle_for(value) : *handle;
    return node ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

uint64_t vgpu_alias_resolve(const void *handle)
{
    uint64_t id = vgpu_id_of(handle);
    if (vgpu_item_find(VGPU_EXECUTABLE, id))
        return id;
    pthread_mutex_lock(&vgpu_items.lock);
    struct vgpu_item **node =
        tfind(&(struct vgpu_item){.executable.on_device = id}, &aliases, compare);
    id = node ? (*node)->base.id : id;
    pthread_mutex_unlock(&vgpu_items.lock);
    return id;
}

void vgpu_alias_fini(struct vgpu_item *executable)
{
    struct vgpu_item **node = tfind(executable, &aliases, compare);
    if (node && *node == executable)
        tdelete(executable, &aliases, compare);
}
