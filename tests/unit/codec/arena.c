#include "codec/base/arena.h"

#include <criterion/criterion.h>
#include <stdint.h>
#include <string.h>

Test(arena, a_rewind_spares_what_came_before_it)
{
    struct vgpu_arena arena = {0};
    char *kept = memset(vgpu_arena_alloc(&arena, 100000), 'k', 100000);
    for (size_t size = 0; size < 8 << 20; size = size * 3 + 1) {
        size_t mark = arena.used;
        char *bytes = vgpu_arena_alloc(&arena, size);
        cr_assert(bytes && (uintptr_t)bytes % 16 == 0 && !memchr(bytes, 'x', size));
        memset(bytes, 'x', size);
        vgpu_arena_rewind(&arena, mark);
    }
    cr_assert_null(memchr(kept, 'x', 100000));
    cr_assert_null(vgpu_arena_alloc(&arena, VGPU_ARENA_MAX));
    cr_assert_null(vgpu_arena_alloc(&arena, SIZE_MAX));
    vgpu_arena_fini(&arena);
}
