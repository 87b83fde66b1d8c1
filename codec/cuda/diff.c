#include "codec/cuda/diff.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_BYTES = 256,
    SEARCH_BYTES = 1 << 20
};

/* These read memory that its owner may be writing. A byte seen too early is seen again later. */
#define RACY __attribute__((no_sanitize("thread")))
typedef uint64_t __attribute__((aligned(1), may_alias)) word;

size_t vgpu_diff_span(size_t bulk)
{
    size_t size = bulk - (bulk + 8) / 9;
    return size <= VGPU_DIFF_SPAN_MAX && vgpu_diff_bulk(size) == bulk ? size : 0;
}

RACY static unsigned char peek_byte(const unsigned char *memory)
{
    return *(const volatile unsigned char *)memory;
}

RACY uint64_t vgpu_diff_peek(const unsigned char *memory)
{
    return *(const volatile word *)memory;
}

void vgpu_diff_copy(unsigned char *to, const unsigned char *memory, size_t size)
{
#ifdef __SANITIZE_THREAD__
    size_t at = 0;
    for (; at + sizeof(word) <= size; at += sizeof(word))
        *(word *)(to + at) = vgpu_diff_peek(memory + at);
    for (; at < size; at++)
        to[at] = peek_byte(memory + at);
#else
    memcpy(to, memory, size);
#endif
}

unsigned char *vgpu_diff_snapshot(const unsigned char *memory, size_t size)
{
    unsigned char *shadow = malloc(size);
    if (shadow)
        vgpu_diff_copy(shadow, memory, size);
    return shadow;
}

RACY static bool block_differs(const unsigned char *memory, const unsigned char *shadow,
                               size_t size)
{
    uint64_t difference = 0;
    if (size == BLOCK_BYTES) {
        for (size_t at = 0; at < BLOCK_BYTES; at += sizeof(word))
            difference |= *(const word *)(memory + at) ^ *(const word *)(shadow + at);
    } else {
        for (size_t at = 0; at < size; at++)
            difference |= memory[at] ^ shadow[at];
    }
    return difference;
}

/* A bit for each byte that is not zero. The product gathers the bytes' top bits into its own top
 * byte. */
static unsigned char bytes_in_use(uint64_t value)
{
    const uint64_t low = UINT64_C(0x7f7f7f7f7f7f7f7f);
    uint64_t tops = (((value & low) + low) | value) & ~low;
    return (unsigned char)(tops * UINT64_C(0x0002040810204081) >> 56);
}

static void take(struct vgpu_diff *diff, const unsigned char *memory, unsigned char *shadow)
{
    unsigned char *mask = diff->bytes + diff->size;
    memset(mask, 0, (diff->size + 7) / 8);
    size_t at = 0;
    for (; at + sizeof(word) <= diff->size; at += sizeof(word)) {
        uint64_t now = vgpu_diff_peek(memory + at);
        mask[at / 8] = bytes_in_use(now ^ *(word *)(shadow + at));
        *(word *)(diff->bytes + at) = *(word *)(shadow + at) = now;
    }
    for (; at < diff->size; at++) {
        unsigned char now = peek_byte(memory + at);
        mask[at / 8] |= (unsigned char)((now != shadow[at]) << at % 8);
        diff->bytes[at] = shadow[at] = now;
    }
}

size_t vgpu_diff_find(struct vgpu_diff *diff, const unsigned char *memory, unsigned char *shadow,
                      size_t *next, size_t end)
{
    size_t start = *next, at = start;
    while (at < end && at - *next < SEARCH_BYTES && at - start < VGPU_DIFF_SPAN_MAX) {
        size_t step = end - at < BLOCK_BYTES ? end - at : BLOCK_BYTES;
        bool differs = block_differs(memory + at, shadow + at, step);
        if (!differs && at > start)
            break;
        at += step;
        if (!differs)
            start = at;
    }
    *next = at;
    diff->size = at - start;
    take(diff, memory + start, shadow + start);
    return start;
}

void vgpu_diff_apply(const struct vgpu_diff *diff, unsigned char *memory, unsigned char *shadow)
{
    const unsigned char *mask = diff->bytes + diff->size;
    for (size_t at = 0; at < diff->size; at += sizeof(word)) {
        unsigned bits = mask[at / 8];
        if (diff->size - at < sizeof(word))
            bits &= (1U << (diff->size - at)) - 1;
        if (bits == 0xff) {
            *(word *)(memory + at) = *(word *)(shadow + at) = *(const word *)(diff->bytes + at);
            continue;
        }
        for (; bits; bits &= bits - 1) {
            size_t byte = at + (size_t)__builtin_ctz(bits);
            memory[byte] = shadow[byte] = diff->bytes[byte];
        }
    }
}
