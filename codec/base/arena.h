/* Scratch memory that is given back all at once. One thread uses an arena at a time. */
#ifndef VGPU_BASE_ARENA_H
#define VGPU_BASE_ARENA_H

#include <stddef.h>

enum {
    VGPU_ARENA_MAX = 64 << 20
};

/* All zero is an empty arena. */
struct vgpu_arena {
    struct vgpu_arena_block *block; /* the newest */
    size_t used;                    /* bytes handed out, counting every older block as full */
};

/* Zeroed and aligned for any type, and not null for a size of zero. Null past VGPU_ARENA_MAX. */
void *vgpu_arena_alloc(struct vgpu_arena *arena, size_t size);
/* The same, but not zeroed. */
void *vgpu_arena_take(struct vgpu_arena *arena, size_t size);

/* Gives back all that was allocated since `used` had this value. */
void vgpu_arena_rewind(struct vgpu_arena *arena, size_t used);

void vgpu_arena_fini(struct vgpu_arena *arena);

#endif
