/* Address ranges that one side keeps unmapped, because the other side uses them. */
#ifndef VGPU_CODEC_BASE_WINDOW_H
#define VGPU_CODEC_BASE_WINDOW_H

#include <stdbool.h>
#include <stdint.h>

enum {
    VGPU_WINDOW_OFFER_MAX = 8
};

struct vgpu_window {
    uint64_t base;
    uint64_t size;
};

/* True if `size` bytes at `address` lie inside. */
static inline bool vgpu_window_holds(struct vgpu_window window, uint64_t address, uint64_t size)
{
    return address >= window.base && address - window.base < window.size &&
           size <= window.size - (address - window.base);
}

/* Maps the range with no access, and fails if any of it is in use. */
bool vgpu_window_reserve(struct vgpu_window window);

/* The same over a range that is already this process's, replacing what is mapped there. */
bool vgpu_window_reclaim(struct vgpu_window window);

void vgpu_window_release(struct vgpu_window window);

enum {
    VGPU_WINDOW_AREA_COUNT = 3
};

/* Where a client looks for windows. It proposes the first free one in each area. */
extern const struct vgpu_window_area {
    struct vgpu_window first;
    unsigned count;
} vgpu_window_areas[VGPU_WINDOW_AREA_COUNT];

#endif
