#include "host/softgpu/driver/handle.h"

#include <stdbool.h>
#include <stdlib.h>

enum {
    KIND_SHIFT = 3,
    SLOT_SHIFT = 8,
    GENERATION_SHIFT = 32,
    SLOTS_MAX = 1 << (GENERATION_SHIFT - SLOT_SHIFT),
};

struct slot {
    void *object;
    uint32_t generation;
    uint32_t next_free;
};

static struct table {
    struct slot *slots;
    uint32_t count;
    uint32_t first_free; /* `count` if none is */
} tables[SOFT_KIND_COUNT];

static uintptr_t handle_of(enum soft_kind kind, uint32_t slot)
{
    return (uintptr_t)tables[kind].slots[slot].generation << GENERATION_SHIFT | slot << SLOT_SHIFT |
           (kind + 1U) << KIND_SHIFT;
}

static uint32_t slot_of(const void *handle)
{
    return (uint32_t)(uintptr_t)handle >> SLOT_SHIFT;
}

static bool grow(struct table *table)
{
    uint32_t count = table->count ? 2 * table->count : 16;
    struct slot *slots = count <= SLOTS_MAX ? realloc(table->slots, count * sizeof *slots) : NULL;
    if (!slots)
        return false;
    for (uint32_t i = table->count; i < count; i++)
        slots[i] = (struct slot){.generation = 1, .next_free = i + 1};
    table->slots = slots;
    table->count = count;
    return true;
}

void *soft_handle_open(enum soft_kind kind, void *object)
{
    struct table *table = &tables[kind];
    if (!object || (table->first_free == table->count && !grow(table)))
        return NULL;
    uint32_t slot = table->first_free;
    table->first_free = table->slots[slot].next_free;
    table->slots[slot].object = object;
    return (void *)handle_of(kind, slot);
}

void soft_handle_close(enum soft_kind kind, const void *handle)
{
    if (!soft_handle_find(kind, handle))
        return;
    struct table *table = &tables[kind];
    struct slot *slot = &table->slots[slot_of(handle)];
    *slot = (struct slot){.generation = slot->generation + 1, .next_free = table->first_free};
    table->first_free = slot_of(handle);
}

void *soft_handle_find(enum soft_kind kind, const void *handle)
{
    uint32_t slot = slot_of(handle);
    if (slot >= tables[kind].count || handle_of(kind, slot) != (uintptr_t)handle)
        return NULL;
    return tables[kind].slots[slot].object;
}

void *soft_handle_next(enum soft_kind kind, uint32_t *cursor)
{
    void *object = NULL;
    while (!object && *cursor < tables[kind].count)
        object = tables[kind].slots[(*cursor)++].object;
    return object;
}

uint64_t soft_new_id(void)
{
    static uint64_t last;
    return ++last;
}
