/* What has changed in some memory since a shadow copy of it was made, exact to the byte: the
 * program and a kernel may own neighbouring bytes at once, and neither may undo the other's writes.
 * The memory may be written meanwhile; the caller serializes the use of each shadow. */
#ifndef VGPU_CODEC_CUDA_DIFF_H
#define VGPU_CODEC_CUDA_DIFF_H

#include <stddef.h>
#include <stdint.h>

enum {
    VGPU_DIFF_SPAN_MAX = 32 << 10
};

/* `size` bytes, then a bit for each, lowest first, that is set if the byte is to be written. */
struct vgpu_diff {
    size_t size;
    unsigned char bytes[VGPU_DIFF_SPAN_MAX + VGPU_DIFF_SPAN_MAX / 8];
};

static inline size_t vgpu_diff_bulk(size_t size)
{
    return size + (size + 7) / 8;
}

/* The inverse; zero if no set of changes is that long. */
size_t vgpu_diff_span(size_t bulk);

/* Both read such memory: the first any amount, and the second eight bytes. */
void vgpu_diff_copy(unsigned char *to, const unsigned char *memory, size_t size);
uint64_t vgpu_diff_peek(const unsigned char *memory);

/* A new shadow, which the caller frees; null if there is no memory. */
unsigned char *vgpu_diff_snapshot(const unsigned char *memory, size_t size);

/* Takes the next changes from offset `*next` on into `diff` and the shadow, and returns their
 * offset. It advances `*next` towards `end` by a bounded step, and may find none in that. */
size_t vgpu_diff_find(struct vgpu_diff *diff, const unsigned char *memory, unsigned char *shadow,
                      size_t *next, size_t end);

/* Both pointers are to where the changes start. */
void vgpu_diff_apply(const struct vgpu_diff *diff, unsigned char *memory, unsigned char *shadow);

#endif
