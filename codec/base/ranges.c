#include "codec/base/ranges.h"

#include <search.h>
#include <stddef.h>

static bool lies_before(const struct vgpu_window *a, const struct vgpu_window *b)
{
    return a->base < b->base && a->size <= b->base - a->base;
}

static int compare(const void *a, const void *b)
{
    return lies_before(b, a) - lies_before(a, b);
}

vgpu_status vgpu_ranges_insert(struct vgpu_ranges *ranges, struct vgpu_range *range)
{
    void **node = tsearch(range, &ranges->tree, compare);
    if (!node)
        return VGPU_NO_MEMORY;
    if (*node != range)
        return VGPU_INVALID;
    LIST_INSERT_HEAD(&ranges->all, range, link);
    return VGPU_OK;
}

void vgpu_ranges_remove(struct vgpu_ranges *ranges, struct vgpu_range *range)
{
    tdelete(range, &ranges->tree, compare);
    LIST_REMOVE(range, link);
}

void *vgpu_ranges_find(const struct vgpu_ranges *ranges, struct vgpu_window span)
{
    void **node = tfind(&span, &ranges->tree, compare);
    return node ? *node : NULL;
}

bool vgpu_rows_extent(uint64_t pitch, uint64_t width, uint64_t height, uint64_t *extent)
{
    *extent = 0;
    return !width || !height ||
           (!__builtin_mul_overflow(pitch, height - 1, extent) &&
            !__builtin_add_overflow(*extent, width, extent));
}
