#include "codec/base/arena.h"

#include <stdalign.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 16 << 10,
    ALIGNMENT = alignof(max_align_t)
};

struct vgpu_arena_block {
    struct vgpu_arena_block *older;
    size_t start, end; /* the values of `used` that it covers */
    alignas(max_align_t) unsigned char bytes[];
};

static struct vgpu_arena_block *grow(struct vgpu_arena *arena, size_t size)
{
    size_t start = arena->block ? arena->block->end : 0;
    /* The first block outlasts every rewind, so it is never a large one. */
    size_t room = size > BLOCK_BYTES && start ? size : BLOCK_BYTES;
    if (start + room > VGPU_ARENA_MAX)
        return NULL;
    struct vgpu_arena_block *block = malloc(sizeof *block + room);
    if (!block)
        return NULL;
    *block = (struct vgpu_arena_block){arena->block, start, start + room};
    arena->block = block;
    arena->used = start;
    return block;
}

static bool has_room(const struct vgpu_arena *arena, size_t size)
{
    return arena->block && arena->block->end - arena->used >= size;
}

__attribute__((cold, noinline)) static bool make_room(struct vgpu_arena *arena, size_t size)
{
    while (!has_room(arena, size)) {
        if (!grow(arena, size))
            return false;
    }
    return true;
}

inline void *vgpu_arena_take(struct vgpu_arena *arena, size_t size)
{
    if (size > VGPU_ARENA_MAX)
        return NULL;
    size = (size + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    if (!has_room(arena, size) && !make_room(arena, size))
        return NULL;
    void *bytes = arena->block->bytes + (arena->used - arena->block->start);
    arena->used += size;
    return bytes;
}

void *vgpu_arena_alloc(struct vgpu_arena *arena, size_t size)
{
    void *bytes = vgpu_arena_take(arena, size);
    return bytes ? memset(bytes, 0, size) : NULL;
}

static void drop_block(struct vgpu_arena *arena)
{
    struct vgpu_arena_block *older = arena->block->older;
    free(arena->block);
    arena->block = older;
}

void vgpu_arena_rewind(struct vgpu_arena *arena, size_t used)
{
    while (arena->block && arena->block->older && arena->block->start >= used)
        drop_block(arena);
    arena->used = used;
}

void vgpu_arena_fini(struct vgpu_arena *arena)
{
    while (arena->block)
        drop_block(arena);
    arena->used = 0;
}
