#include "stub/cuda/core/object.h"

#include "codec/base/log.h"
#include "stub/cuda/core/hooks.h"

static bool stub_picks(enum vgpu_kind kind)
{
    return kind < VGPU_WORKER_PICKS;
}

static void release(struct vgpu_objects *objects, struct vgpu_object *object)
{
    (void)objects;
    for (const struct vgpu_teardown *teardown = vgpu_teardowns; teardown->kind; teardown++) {
        if (teardown->release && vgpu_id_is(object->id, teardown->kind))
            teardown->release((struct vgpu_item *)object);
    }
}

struct vgpu_items vgpu_items = {
    PTHREAD_MUTEX_INITIALIZER,
    {.object_size = sizeof(struct vgpu_item), .picks = stub_picks, .fini = release},
};

struct vgpu_item *vgpu_item_create(struct vgpu_call *call, enum vgpu_kind kind, uint64_t parent)
{
    bool has_host = kind != VGPU_LIBRARY && kind != VGPU_KERNEL;
    unsigned host = has_host ? vgpu_call_host(call)->index : VGPU_ANY_HOST;
    pthread_mutex_lock(&vgpu_items.lock);
    struct vgpu_item *item =
        vgpu_objects_pick(&vgpu_items.table, host, kind, parent, call->thread->current);
    pthread_mutex_unlock(&vgpu_items.lock);
    if (!item)
        vgpu_log(VGPU_LOG_ERROR, "%s: at most %d objects may be alive at once; destroy some first",
                 call->coder.name, VGPU_OBJECT_MAX);
    return item;
}

static void destroy(uint64_t id, void (*remove)(struct vgpu_objects *, uint64_t))
{
    for (const struct vgpu_teardown *teardown = vgpu_teardowns; teardown->kind; teardown++) {
        if (teardown->after && vgpu_id_is(id, teardown->kind))
            teardown->after(id);
    }
    pthread_mutex_lock(&vgpu_items.lock);
    remove(&vgpu_items.table, id);
    pthread_mutex_unlock(&vgpu_items.lock);
}

void vgpu_item_destroy(uint64_t id)
{
    destroy(id, vgpu_objects_remove);
}

void vgpu_item_destroy_owned(uint64_t id)
{
    destroy(id, vgpu_objects_remove_owned);
}

CUresult vgpu_item_retire(struct vgpu_call *call, uint64_t id)
{
    for (const struct vgpu_teardown *teardown = vgpu_teardowns; teardown->kind; teardown++) {
        if (teardown->before && vgpu_id_is(id, teardown->kind))
            VGPU_CUDA_TRY(teardown->before(call, id));
    }
    return CUDA_SUCCESS;
}

/* Nodes, and the graphs inside them, count as the graph that they all lie in. */
static uint64_t outermost(uint64_t id)
{
    const struct vgpu_object *object;
    while ((object = vgpu_objects_find(&vgpu_items.table, id)) && object->parent)
        id = object->parent;
    return id;
}

void vgpu_call_name_graph(struct vgpu_call *call, uint64_t id)
{
    struct vgpu_thread *thread = call->thread;
    id = outermost(id);
    thread->touches_graphs = true;
    for (size_t i = 0; i < VGPU_COUNT(thread->graphs); i++) {
        if (!thread->graphs[i] || thread->graphs[i] == id) {
            thread->graphs[i] = id;
            return;
        }
    }
}

CUresult vgpu_item_created(struct vgpu_item *item, void *out, CUresult result)
{
    void *handle = vgpu_handle_for(item->base.id);
    if (result == CUDA_SUCCESS)
        memcpy(out, &handle, sizeof handle);
    else
        vgpu_item_destroy(item->base.id);
    return result;
}

CUresult vgpu_item_destroyed(const void *handle, CUresult result)
{
    if (result == CUDA_SUCCESS)
        vgpu_item_destroy(vgpu_id_of(handle));
    return result;
}
