#include "codec/wire/objects.h"

#include <stdlib.h>
#include <string.h>

#include "codec/base/status.h"

static uint32_t slot_of(uint64_t id)
{
    return (uint32_t)(id >> 4 & 0xffffff);
}

static struct vgpu_object_table *table_of(struct vgpu_objects *objects, uint64_t id)
{
    if (vgpu_id_kind(id) < VGPU_WORKER_PICKS)
        return &objects->tables[0];
    return vgpu_id_host(id) < VGPU_HOST_MAX ? &objects->tables[1 + vgpu_id_host(id)] : NULL;
}

/* Pages never move or go, which is what lets a lookup do without the lock. */
static struct vgpu_object *object_at(const struct vgpu_objects *objects,
                                     struct vgpu_object_table *table, uint32_t slot)
{
    if (!table || slot >= VGPU_OBJECT_MAX)
        return NULL;
    char *page =
        atomic_load_explicit(&table->pages[slot / VGPU_OBJECTS_PER_PAGE], memory_order_acquire);
    return page ? (void *)(page + slot % VGPU_OBJECTS_PER_PAGE * objects->object_size) : NULL;
}

static struct vgpu_object *make_slot(struct vgpu_objects *objects, struct vgpu_object_table *table,
                                     uint32_t slot)
{
    if (!table || slot >= VGPU_OBJECT_MAX)
        return NULL;
    if (!object_at(objects, table, slot))
        atomic_store_explicit(&table->pages[slot / VGPU_OBJECTS_PER_PAGE],
                              calloc(VGPU_OBJECTS_PER_PAGE, objects->object_size),
                              memory_order_release);
    struct vgpu_object *object = object_at(objects, table, slot);
    if (object && slot >= table->used)
        table->used = slot + 1;
    return object;
}

/* Inline, since a launch makes eight lookups, mostly of kinds that its callers know. */
inline void *vgpu_objects_find(struct vgpu_objects *objects, uint64_t id)
{
    struct vgpu_object *object = object_at(objects, table_of(objects, id), slot_of(id));
    bool live = id && object && atomic_load_explicit(&object->id, memory_order_acquire) == id;
    return live ? object : NULL;
}

uint64_t vgpu_objects_home(struct vgpu_objects *objects, uint64_t context)
{
    const struct vgpu_object *object = vgpu_objects_find(objects, context);
    return object && object->parent ? object->parent : context;
}

static bool has_context(enum vgpu_kind kind)
{
    switch (kind) {
    case VGPU_STREAM:
    case VGPU_EVENT:
    case VGPU_GREEN:
    case VGPU_MODULE:
    case VGPU_FUNCTION:
    case VGPU_ARRAY:
    case VGPU_LINK:
    case VGPU_MIPMAP:
    case VGPU_TEXTURE_REFERENCE:
    case VGPU_SURFACE_REFERENCE:
    case VGPU_EXTERNAL_MEMORY:
    case VGPU_SEMAPHORE:
        return true;
    default:
        return false;
    }
}

/* A call may name a handle that does not own what it gives back, as the graph does in a clone. */
static uint64_t true_parent(enum vgpu_kind kind, const struct vgpu_object *named)
{
    if (!named)
        return 0;
    enum vgpu_kind named_kind = vgpu_id_driver_kind(named->id);
    switch (kind) {
    case VGPU_NODE:
        return named_kind == VGPU_NODE ? named->parent : named_kind == VGPU_GRAPH ? named->id : 0;
    case VGPU_GRAPH:
        return named_kind == VGPU_NODE ? named->id : 0;
    case VGPU_ARRAY:
        return named_kind == VGPU_ARRAY || named_kind == VGPU_MIPMAP ? named->id : 0;
    case VGPU_EXECUTABLE:
    case VGPU_POOL:
    case VGPU_MIPMAP:
    case VGPU_RESOURCE:
    case VGPU_RESOURCE_SET:
        return 0;
    default:
        return named->id;
    }
}

static void tie(struct vgpu_objects *objects, struct vgpu_tie *tie, struct vgpu_object *object,
                uint64_t owner_id)
{
    struct vgpu_object *owner = vgpu_objects_find(objects, owner_id);
    tie->object = owner_id ? object : NULL;
    if (owner)
        LIST_INSERT_HEAD(&owner->dependents, tie, link);
    else if (owner_id)
        LIST_INSERT_HEAD(&objects->orphans, tie, link);
}

static void untie(struct vgpu_tie *tie)
{
    if (tie->object)
        LIST_REMOVE(tie, link);
    tie->object = NULL;
}

static void orphan_dependents(struct vgpu_objects *objects, struct vgpu_object *owner)
{
    for (struct vgpu_tie *each; (each = LIST_FIRST(&owner->dependents));) {
        LIST_REMOVE(each, link);
        LIST_INSERT_HEAD(&objects->orphans, each, link);
    }
}

static void *occupy(struct vgpu_objects *objects, struct vgpu_object *object, uint64_t id,
                    uint64_t parent, uint64_t context)
{
    const struct vgpu_object *owner = vgpu_objects_find(objects, parent);
    if (owner && owner->context)
        context = owner->context;
    if (vgpu_id_is(id, VGPU_GREEN))
        context = parent;
    else if (!vgpu_id_is(id, VGPU_STREAM))
        context = vgpu_objects_home(objects, context);
    memset(object + 1, 0, objects->object_size - sizeof *object);
    object->parent = true_parent(vgpu_id_driver_kind(id), owner);
    object->context = has_context(vgpu_id_kind(id)) ? context : 0;
    atomic_store_explicit(&object->id, id, memory_order_release);
    tie(objects, &object->to_parent, object, object->parent);
    tie(objects, &object->to_context, object, object->context);
    return object;
}

static void vacate(struct vgpu_objects *objects, struct vgpu_object *object)
{
    uint64_t id = object->id;
    objects->fini(objects, object);
    atomic_store_explicit(&object->id, 0, memory_order_release);
    untie(&object->to_parent);
    untie(&object->to_context);
    orphan_dependents(objects, object);
    if (objects->picks(vgpu_id_kind(id)) && object->generation < VGPU_GENERATIONS) {
        struct vgpu_object_table *table = table_of(objects, id);
        object->next_free = table->first_free;
        table->first_free = slot_of(id) + 1;
    }
}

void *vgpu_objects_pick(struct vgpu_objects *objects, unsigned host, enum vgpu_kind kind,
                        uint64_t parent, uint64_t context)
{
    struct vgpu_object_table *table = table_of(objects, vgpu_id(host, kind, 0, 0));
    if (!table)
        return NULL;
    uint32_t slot = table->first_free ? table->first_free - 1 : table->used;
    struct vgpu_object *object = make_slot(objects, table, slot);
    if (!object)
        return NULL;
    table->first_free = object->next_free;
    object->next_free = 0;
    uint64_t id = vgpu_id(host, kind, object->generation++, slot);
    return occupy(objects, object, id, parent, context);
}

void *vgpu_objects_adopt(struct vgpu_objects *objects, uint64_t id, uint64_t parent,
                         uint64_t context)
{
    if (!id || objects->picks(vgpu_id_kind(id)))
        return NULL;
    struct vgpu_object *object = make_slot(objects, table_of(objects, id), slot_of(id));
    if (!object)
        return NULL;
    if (object->id)
        vacate(objects, object);
    return occupy(objects, object, id, parent, context);
}

/* An owner that was named before it was known may have come since. */
static void remove_orphans(struct vgpu_objects *objects, uint64_t going)
{
    for (struct vgpu_tie *each; (each = LIST_FIRST(&objects->orphans));) {
        struct vgpu_object *object = each->object;
        uint64_t owner = each == &object->to_parent ? object->parent : object->context;
        untie(each);
        if (owner == going || !vgpu_objects_find(objects, owner))
            vacate(objects, object);
        else
            tie(objects, each, object, owner);
    }
}

void vgpu_objects_remove_owned(struct vgpu_objects *objects, uint64_t id)
{
    struct vgpu_object *owner = vgpu_objects_find(objects, id);
    if (owner)
        orphan_dependents(objects, owner);
    remove_orphans(objects, id);
}

void vgpu_objects_remove(struct vgpu_objects *objects, uint64_t id)
{
    struct vgpu_object *object = vgpu_objects_find(objects, id);
    if (!object)
        return;
    if (vgpu_may_own(id))
        vgpu_objects_remove_owned(objects, id);
    if (object->id == id)
        vacate(objects, object);
}

void vgpu_objects_fini(struct vgpu_objects *objects)
{
    for (size_t t = 0; t < VGPU_COUNT(objects->tables); t++) {
        struct vgpu_object_table *table = &objects->tables[t];
        for (uint32_t slot = 0; slot < table->used; slot++) {
            struct vgpu_object *object = object_at(objects, table, slot);
            if (object && object->id)
                vacate(objects, object);
        }
    }
    for (size_t t = 0; t < VGPU_COUNT(objects->tables); t++) {
        struct vgpu_object_table *table = &objects->tables[t];
        for (size_t page = 0; page < VGPU_COUNT(table->pages); page++)
            free(table->pages[page]);
        memset(table, 0, sizeof *table);
    }
}
