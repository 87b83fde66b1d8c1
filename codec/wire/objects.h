/* Ids, and the tables that they index. The program sees an id as its handle; the worker maps it to
 * the driver's. Each side keeps its own tables, and applies the same rules of ownership.
 *
 * Any thread may call vgpu_objects_find with no lock. The caller serializes all the rest. */
#ifndef VGPU_CODEC_WIRE_OBJECTS_H
#define VGPU_CODEC_WIRE_OBJECTS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* On the wire, so never renumbered. The stub picks the ids of kinds below VGPU_WORKER_PICKS. */
enum vgpu_kind {
    VGPU_CONTEXT = 1,
    VGPU_STREAM = 2,
    VGPU_EVENT = 3,
    VGPU_LIBRARY = 4,
    VGPU_KERNEL = 5,
    VGPU_CALLBACK = 6,        /* a function of the program, with its argument */
    VGPU_GREEN = 7,           /* its parent is the context that stands for it */
    VGPU_DEVICE_NOTIFIER = 8, /* a function of the program that hears of a device */
    VGPU_LOGGER = 9,          /* one that hears the driver's log */
    VGPU_ADDED_NODE = 10,     /* a graph's node, like any other but for who picked its id */
    VGPU_CAPTURE = 11,        /* the stub's record of an open one, which is never sent */

    VGPU_WORKER_PICKS = 64,
    VGPU_MODULE = 64,
    VGPU_FUNCTION = 65,
    VGPU_ARRAY = 66,
    VGPU_POOL = 67,
    VGPU_GRAPH = 68,
    VGPU_NODE = 69,
    VGPU_EXECUTABLE = 70,
    VGPU_USER_OBJECT = 71,
    VGPU_LINK = 72,
    VGPU_PHYSICAL = 73, /* memory from cuMemCreate */
    VGPU_MIPMAP = 74,
    VGPU_TEXTURE_REFERENCE = 75,
    VGPU_SURFACE_REFERENCE = 76,
    VGPU_RESOURCE = 77,
    VGPU_RESOURCE_SET = 78,
    VGPU_EXTERNAL_MEMORY = 79,
    VGPU_SEMAPHORE = 80,
};

enum {
    VGPU_HOST_MAX = 16,
    VGPU_ANY_HOST = 127, /* in the id of an object that has no context, and so no one host */
    VGPU_OBJECT_MAX = 1 << 20,
    VGPU_GENERATIONS = 1 << 20, /* after which a slot is retired, so that no id comes round */
    VGPU_OBJECTS_PER_PAGE = 1 << 10,
};

/* From the top: a zero bit, host (7), kind (8), generation (20), slot (24), four zero bits. The
 * zeros make an id look like an aligned pointer, which PyTorch expects of a stream. */
static inline uint64_t vgpu_id(unsigned host, enum vgpu_kind kind, uint32_t generation,
                               uint32_t slot)
{
    return (uint64_t)host << 56 | (uint64_t)kind << 48 |
           (uint64_t)(generation % VGPU_GENERATIONS) << 28 | (uint64_t)slot << 4;
}

static inline unsigned vgpu_id_host(uint64_t id)
{
    return (unsigned)(id >> 56);
}

static inline enum vgpu_kind vgpu_id_kind(uint64_t id)
{
    return (enum vgpu_kind)(id >> 48 & 0xff);
}

/* Its kind as the driver sees it. */
static inline enum vgpu_kind vgpu_id_driver_kind(uint64_t id)
{
    return vgpu_id_kind(id) == VGPU_ADDED_NODE ? VGPU_NODE : vgpu_id_kind(id);
}

/* The driver takes a kernel wherever it takes a function. */
static inline bool vgpu_id_is(uint64_t id, enum vgpu_kind kind)
{
    return vgpu_id_kind(id) == kind || (kind == VGPU_FUNCTION && vgpu_id_kind(id) == VGPU_KERNEL) ||
           (kind == VGPU_NODE && vgpu_id_kind(id) == VGPU_ADDED_NODE);
}

/* Whether it can have dependents. The kinds that can't are made and destroyed on the fast path. */
static inline bool vgpu_may_own(uint64_t id)
{
    return !vgpu_id_is(id, VGPU_STREAM) && !vgpu_id_is(id, VGPU_EVENT) &&
           !vgpu_id_is(id, VGPU_CALLBACK) && !vgpu_id_is(id, VGPU_USER_OBJECT) &&
           !vgpu_id_is(id, VGPU_PHYSICAL) && !vgpu_id_is(id, VGPU_EXECUTABLE);
}

/* Of the handles that a call names, the one that may own those that it gives back: the first graph
 * if there is one, else the first of all. Call this with each in turn. */
static inline uint64_t vgpu_choose_parent(uint64_t so_far, uint64_t id)
{
    return !so_far || (vgpu_id_is(id, VGPU_GRAPH) && !vgpu_id_is(so_far, VGPU_GRAPH)) ? id : so_far;
}

/* An object's place among the dependents of its parent, or of its context. */
struct vgpu_tie {
    LIST_ENTRY(vgpu_tie) link;
    struct vgpu_object *object; /* null if it has no such owner */
};

/* The first member of each side's own object. It dies with its parent, and with its context. */
struct vgpu_object {
    _Atomic uint64_t id; /* zero while the slot is free */
    uint64_t parent;
    uint64_t context;
    struct vgpu_tie to_parent, to_context;
    LIST_HEAD(, vgpu_tie) dependents;
    uint32_t generation;
    uint32_t next_free; /* a slot plus one */
};

struct vgpu_object_table {
    _Atomic(char *) pages[VGPU_OBJECT_MAX / VGPU_OBJECTS_PER_PAGE];
    uint32_t used; /* no slot from here on has been taken */
    uint32_t first_free;
};

/* Set `object_size`, `picks` and `fini`; the rest starts as zeros. */
struct vgpu_objects {
    size_t object_size;
    bool (*picks)(enum vgpu_kind kind); /* whether this side picks such ids */
    void (*fini)(struct vgpu_objects *objects,
                 struct vgpu_object *object); /* just before an object goes */
    /* The stub's picks, then each worker's. */
    struct vgpu_object_table tables[1 + VGPU_HOST_MAX];
    LIST_HEAD(, vgpu_tie) orphans; /* whose owner is gone; they go with the next removal */
};

void vgpu_objects_fini(struct vgpu_objects *objects);

/* Null for an id that is stale or made up. */
void *vgpu_objects_find(struct vgpu_objects *objects, uint64_t id);

/* The context that owns what is made in this one. A green context has only streams of its own;
 * the rest belongs to its parent, the primary context. */
uint64_t vgpu_objects_home(struct vgpu_objects *objects, uint64_t context);

/* A zeroed object under a new id; null past VGPU_OBJECT_MAX. It belongs to its parent's context if
 * it has one, else to `context`. */
void *vgpu_objects_pick(struct vgpu_objects *objects, unsigned host, enum vgpu_kind kind,
                        uint64_t parent, uint64_t context);

/* The same under an id that the peer picked, displacing whatever had the slot. */
void *vgpu_objects_adopt(struct vgpu_objects *objects, uint64_t id, uint64_t parent,
                         uint64_t context);

/* Removes an object, and all that dies with it. */
void vgpu_objects_remove(struct vgpu_objects *objects, uint64_t id);

/* Removes only what dies with it, as a reset of a primary context does. */
void vgpu_objects_remove_owned(struct vgpu_objects *objects, uint64_t id);

#endif
