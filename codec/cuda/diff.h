/* What has changed in some memory since a shadow copy of it was made, exact to the byte: the
 * program and a kernel may own neighbouring bytes at once, and neither may undo the other's writes.
 * The memory may be used meanwhile, so an aligned word of up to 8 bytes is read and written whole.
 * The caller serializes the use of each shadow. */
#ifndef VGPU_CODEC_CUDA_DIFF_H
#define VGPU_CODEC_CUDA_DIFF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    VGPU_DIFF_BLOCK = 256,
    VGPU_DIFF_SPAN_MAX = 32 << 10,
    VGPU_LONE_CHANGE_MAX = 64,
};

struct vgpu_diff {
    size_t size;
    uint64_t replaced; /* a checksum of the bytes that the changed ones replace */
    /* `size` bytes, then a bit for each, lowest first, that is set if the byte is to be written. */
    unsigned char bytes[VGPU_DIFF_SPAN_MAX + VGPU_DIFF_SPAN_MAX / 8];
};

/* A change to one block whose neighbours are unchanged: to one or two words, or in a small twin to
 * any. It may be a flag, so it is read as it is found, and sent only after the changes that it may
 * announce.
 */
struct vgpu_lone_change {
    uint64_t ticket, address;
    uint64_t rank; /* the lower, the more it is like a flag */
    size_t size;
    unsigned char seen[VGPU_DIFF_BLOCK], shadow[VGPU_DIFF_BLOCK];
};

/* Those of one exchange. The last words of some data can look the same, so the flag is taken to be
 * a change to one or two words, and then the one in the smallest twin. */
struct vgpu_lone_changes {
    uint64_t ticket, twin_size, base; /* of the memory that is being searched; the caller's */
    uint64_t lowest, highest;         /* rank */
    bool is_in_large;                 /* any has been */
    bool is_closed; /* further ones are left for the next exchange, unless their rank is higher */
    size_t count;
    struct vgpu_lone_change at[VGPU_LONE_CHANGE_MAX];
};

static inline size_t vgpu_diff_bulk(size_t size)
{
    return size + (size + 7) / 8;
}

/* The inverse; zero if no diff is that long. */
size_t vgpu_diff_span(size_t bulk);

/* Both read such memory: the first any amount, and the second eight bytes. */
void vgpu_diff_copy(unsigned char *to, const unsigned char *memory, size_t size);
uint64_t vgpu_diff_peek(const unsigned char *memory);

/* Tells whether such memory has changed, with no shadow. A change to one word always shows, and any
 * other but for a chance of one in 2^64. The worker has a kernel that computes it too. */
#define VGPU_DIGEST_STEP 0x9e3779b97f4a7c15
#define VGPU_DIGEST_FIRST 0xd6e8feb86659fd93
#define VGPU_DIGEST_SECOND 0xbf58476d1ce4e5b9
uint64_t vgpu_diff_digest(const unsigned char *memory, size_t size);

/* A new shadow, which the caller frees; null if there is no memory. */
unsigned char *vgpu_diff_snapshot(const unsigned char *memory, size_t size);

/* Takes the next changes from offset `*next` on into `diff` and the shadow, and returns their
 * offset. It advances `*next` towards `end` by a bounded step, and may find none in that. Unless
 * `lone` is null, or full of likelier flags, a lone change is only noted there. */
size_t vgpu_diff_find(struct vgpu_diff *diff, const unsigned char *memory, unsigned char *shadow,
                      size_t *next, size_t end, struct vgpu_lone_changes *lone);

/* Removes the next one to send, which lasts until `lone` is next used: the one of highest rank,
 * and then the one that was read last, since it may be the older. */
const struct vgpu_lone_change *vgpu_lone_changes_pop(struct vgpu_lone_changes *lone);

/* Takes a noted change as it was seen, less any word that has been sent or undone since. Both
 * pointers are to its block. */
void vgpu_diff_take_lone(struct vgpu_diff *diff, const struct vgpu_lone_change *change,
                         const unsigned char *memory, unsigned char *shadow);

/* Sets each of `diff->size` bytes to all ones if it is to be written, and otherwise to zero. */
void vgpu_diff_expand_mask(const struct vgpu_diff *diff, unsigned char *mask);

/* Both pointers are to where the changes start. False if the bytes that it replaced were not those
 * that the sender had: both sides have changed them, and one's write is lost. */
bool vgpu_diff_apply(const struct vgpu_diff *diff, unsigned char *memory, unsigned char *shadow);

#endif
