/* A set of address ranges that don't overlap. The caller owns the ranges and does the locking. */
#ifndef VGPU_CODEC_BASE_RANGES_H
#define VGPU_CODEC_BASE_RANGES_H

#include <sys/queue.h>

#include "codec/base/status.h"
#include "codec/base/window.h"

/* The first member of the caller's own struct. */
struct vgpu_range {
    struct vgpu_window span; /* not empty */
    LIST_ENTRY(vgpu_range) link;
};

/* All zero is an empty set. */
struct vgpu_ranges {
    void *tree;
    LIST_HEAD(, vgpu_range) all;
};

/* VGPU_INVALID if it overlaps another. */
VGPU_MUST_CHECK vgpu_status vgpu_ranges_insert(struct vgpu_ranges *ranges,
                                               struct vgpu_range *range);
void vgpu_ranges_remove(struct vgpu_ranges *ranges, struct vgpu_range *range);

/* Any range that shares an address with `span`, or null. */
void *vgpu_ranges_find(const struct vgpu_ranges *ranges, struct vgpu_window span);

/* The bytes from the first of `height` rows to the end of the last; false if that overflows. */
bool vgpu_rows_extent(uint64_t pitch, uint64_t width, uint64_t height, uint64_t *extent);

#endif
