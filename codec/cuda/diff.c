#include "codec/cuda/diff.h"

#include <stdlib.h>
#include <string.h>

#include "codec/base/order.h"
#include "codec/cuda/exchange.h"

enum {
    STRETCH_BYTES = 4 << 10,
    SEARCH_BYTES = 1 << 20
};

/* These read memory that its owner may be writing. A byte seen too early is seen again later. */
#define RACY __attribute__((no_sanitize("thread")))
typedef uint64_t __attribute__((aligned(1), may_alias)) word;
typedef uint32_t __attribute__((aligned(1), may_alias)) half_word;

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
    vgpu_order_reads();
}

unsigned char *vgpu_diff_snapshot(const unsigned char *memory, size_t size)
{
    unsigned char *shadow = malloc(size);
    if (shadow)
        vgpu_diff_copy(shadow, memory, size);
    return shadow;
}

/* Whether a stretch of blocks can be passed over. The library's comparison uses wider registers. */
static bool stretch_is_same(const unsigned char *memory, const unsigned char *shadow, size_t left)
{
#ifdef __SANITIZE_THREAD__
    left = 0; /* it would report the race */
#endif
    return left >= STRETCH_BYTES && memcmp(memory, shadow, STRETCH_BYTES) == 0;
}

RACY static bool block_differs(const unsigned char *memory, const unsigned char *shadow,
                               size_t size)
{
    uint64_t difference = 0;
    if (size == VGPU_DIFF_BLOCK) {
        for (size_t at = 0; at < VGPU_DIFF_BLOCK; at += sizeof(word))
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

/* The inverse, with every bit of those bytes set. */
static uint64_t bytes_of(unsigned bits)
{
    const uint64_t low = UINT64_C(0x7f7f7f7f7f7f7f7f);
    uint64_t spread = bits * UINT64_C(0x0101010101010101) & UINT64_C(0x8040201008040201);
    return (((spread + low) & ~low) >> 7) * 0xff;
}

static uint64_t add_to_checksum(uint64_t sum, uint64_t replaced)
{
    sum = (sum ^ replaced) * UINT64_C(0x9e3779b97f4a7c15);
    return sum << 31 | sum >> 33;
}

/* Up to a word, padded with zeros. */
RACY static uint64_t peek_part(const unsigned char *memory, size_t size)
{
    if (size >= sizeof(word))
        return vgpu_diff_peek(memory);
    size_t at = size >= sizeof(half_word) ? sizeof(half_word) : 0;
    uint64_t value = at ? *(const volatile half_word *)memory : 0;
    for (; at < size; at++)
        value |= (uint64_t)peek_byte(memory + at) << 8 * at;
    return value;
}

static uint64_t digest_word(uint64_t value, size_t at)
{
    value ^= (at + sizeof(word)) * VGPU_DIGEST_STEP;
    value = (value ^ value >> 32) * VGPU_DIGEST_FIRST;
    value = (value ^ value >> 29) * VGPU_DIGEST_SECOND;
    return value ^ value >> 32;
}

uint64_t vgpu_diff_digest(const unsigned char *memory, size_t size)
{
    uint64_t sum = 0;
    size_t at = 0;
    for (; at + sizeof(word) <= size; at += sizeof(word))
        sum += digest_word(vgpu_diff_peek(memory + at), at);
    return at < size ? sum + digest_word(peek_part(memory + at, size - at), at) : sum;
}

static void put_part(unsigned char *bytes, uint64_t value, size_t size)
{
    if (size >= sizeof(word))
        *(word *)bytes = value;
    else
        memcpy(bytes, &value, size);
}

static void take(struct vgpu_diff *diff, const unsigned char *memory, unsigned char *shadow)
{
    size_t size = diff->size;
    uint64_t sum = 0;
    for (size_t at = 0; at < size; at += sizeof(word)) {
        uint64_t now = peek_part(memory + at, size - at), was = peek_part(shadow + at, size - at);
        unsigned bits = diff->bytes[size + at / 8] = bytes_in_use(now ^ was);
        if (bits)
            sum = add_to_checksum(sum, was & bytes_of(bits));
        put_part(diff->bytes + at, now, size - at);
        put_part(shadow + at, now, size - at);
    }
    diff->replaced = sum;
}

/* UINT64_MAX if it is no lone change. Half of the room is kept for those of one or two words. */
static uint64_t rank_of(const struct vgpu_lone_changes *lone, const unsigned char *memory,
                        const unsigned char *shadow, size_t size)
{
    if (!lone || !size || size > VGPU_DIFF_BLOCK)
        return UINT64_MAX;
    unsigned changed = 0;
    for (size_t at = 0; at < size; at += sizeof(word))
        changed += peek_part(memory + at, size - at) != peek_part(shadow + at, size - at);
    if (changed <= 2)
        return lone->twin_size;
    bool has_room = lone->is_closed || lone->count < VGPU_LONE_CHANGE_MAX / 2;
    return lone->twin_size <= VGPU_SMALL_TWIN_MAX && has_room ? INT64_MAX + lone->twin_size
                                                              : UINT64_MAX;
}

/* Removes a change that is less like a flag, if need be. The second search finds that again. */
static bool make_room(struct vgpu_lone_changes *lone, uint64_t rank)
{
    if (lone->count < VGPU_LONE_CHANGE_MAX)
        return true;
    if (rank >= lone->highest)
        return false;
    vgpu_lone_changes_pop(lone);
    lone->highest = 0;
    for (size_t i = 0; i < lone->count; i++)
        lone->highest = lone->at[i].rank > lone->highest ? lone->at[i].rank : lone->highest;
    return true;
}

static void note_lone(struct vgpu_lone_changes *lone, uint64_t rank, size_t offset,
                      const unsigned char *memory, const unsigned char *shadow, size_t size)
{
    if (!lone->count || rank < lone->lowest)
        lone->lowest = rank;
    if (!lone->count || rank > lone->highest)
        lone->highest = rank;
    lone->is_in_large = (lone->count && lone->is_in_large) || lone->twin_size > VGPU_SMALL_TWIN_MAX;
    struct vgpu_lone_change *change = &lone->at[lone->count++];
    change->rank = rank;
    change->ticket = lone->ticket;
    change->address = lone->base + offset;
    change->size = size;
    memcpy(change->shadow, shadow, size);
    for (size_t at = 0; at < size; at += sizeof(word))
        put_part(change->seen + at, peek_part(memory + at, size - at), size - at);
}

size_t vgpu_diff_find(struct vgpu_diff *diff, const unsigned char *memory, unsigned char *shadow,
                      size_t *next, size_t end, struct vgpu_lone_changes *lone)
{
    size_t start = *next, at = start;
    while (at < end && at - *next < SEARCH_BYTES && at - start < VGPU_DIFF_SPAN_MAX) {
        if (at == start && (at - *next) % STRETCH_BYTES == 0 &&
            stretch_is_same(memory + at, shadow + at, end - at)) {
            start = at += STRETCH_BYTES;
            continue;
        }
        size_t step = end - at < VGPU_DIFF_BLOCK ? end - at : VGPU_DIFF_BLOCK;
        bool differs = block_differs(memory + at, shadow + at, step);
        if (!differs && at > start)
            break;
        at += step;
        if (!differs)
            start = at;
    }
    *next = at;
    diff->size = at - start;
    uint64_t rank = rank_of(lone, memory + start, shadow + start, diff->size);
    if (lone && rank != UINT64_MAX &&
        (lone->is_closed ? rank <= lone->lowest : make_room(lone, rank))) {
        if (!lone->is_closed)
            note_lone(lone, rank, start, memory + start, shadow + start, diff->size);
        diff->size = 0;
    }
    take(diff, memory + start, shadow + start);
    vgpu_order_reads();
    return start;
}

const struct vgpu_lone_change *vgpu_lone_changes_pop(struct vgpu_lone_changes *lone)
{
    size_t last = --lone->count, next = last;
    for (size_t i = last; i--;)
        next = lone->at[i].rank > lone->at[next].rank ? i : next;
    struct vgpu_lone_change chosen = lone->at[next];
    memmove(&lone->at[next], &lone->at[next + 1], (last - next) * sizeof chosen);
    lone->at[last] = chosen;
    return &lone->at[last];
}

void vgpu_diff_take_lone(struct vgpu_diff *diff, const struct vgpu_lone_change *change,
                         const unsigned char *memory, unsigned char *shadow)
{
    unsigned char wanted[VGPU_DIFF_BLOCK] = {0};
    size_t size = change->size;
    diff->size = 0;
    for (size_t at = 0; at < size; at += sizeof(word)) {
        uint64_t seen = peek_part(change->seen + at, size - at),
                 then = peek_part(change->shadow + at, size - at),
                 known = peek_part(shadow + at, size - at);
        uint64_t changed = bytes_of(bytes_in_use(seen ^ then));
        bool is_due =
            !((known ^ then) & changed) && ((peek_part(memory + at, size - at) ^ known) & changed);
        put_part(wanted + at, is_due ? (known & ~changed) | (seen & changed) : known, size - at);
        if (is_due)
            diff->size = size - at < sizeof(word) ? size : at + sizeof(word);
    }
    take(diff, wanted, shadow);
}

/* Writes the `changed` bytes of up to a word, and returns what they were. A reader sees all of an
 * aligned word's or none, and a neighbouring byte that is written meanwhile keeps its value. */
RACY static uint64_t merge(unsigned char *memory, size_t size, uint64_t value, uint64_t changed)
{
    if (size >= sizeof(word) && (uintptr_t)memory % sizeof(word) == 0) {
        uint64_t *whole = (uint64_t *)memory, was = vgpu_diff_peek(memory);
        while (!__atomic_compare_exchange_n(whole, &was, (was & ~changed) | (value & changed), true,
                                            __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
        }
        return was & changed;
    }
    uint64_t was = 0;
    for (size_t at = 0; at < size && at < sizeof(word); at++) {
        uint32_t part = (uint32_t)(value >> 8 * at), mask = (uint32_t)(changed >> 8 * at);
        if (at + sizeof(half_word) <= size && at + sizeof(half_word) <= sizeof(word) &&
            (uintptr_t)(memory + at) % sizeof(half_word) == 0) {
            uint32_t *half = (uint32_t *)(memory + at), old = *(volatile uint32_t *)half;
            while (mask && !__atomic_compare_exchange_n(half, &old, (old & ~mask) | (part & mask),
                                                        true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
            }
            was |= (uint64_t)old << 8 * at;
            at += sizeof(half_word) - 1;
        } else if (mask & 0xff) {
            was |= (uint64_t)__atomic_exchange_n(memory + at, (uint8_t)part, __ATOMIC_RELEASE)
                   << 8 * at;
        }
    }
    return was & changed;
}

RACY static uint64_t replace(unsigned char *memory, uint64_t value)
{
    uint64_t was = vgpu_diff_peek(memory);
#if !defined(__x86_64__) /* a fence for each word would be slow */
    if ((uintptr_t)memory % sizeof(word) == 0) {
        __atomic_store_n((uint64_t *)memory, value, __ATOMIC_RELEASE);
        return was;
    }
#endif
    vgpu_order_writes();
    *(volatile word *)memory = value;
    return was;
}

void vgpu_diff_expand_mask(const struct vgpu_diff *diff, unsigned char *mask)
{
    for (size_t at = 0; at < diff->size; at += sizeof(word))
        put_part(mask + at, bytes_of(diff->bytes[diff->size + at / 8]), diff->size - at);
}

bool vgpu_diff_apply(const struct vgpu_diff *diff, unsigned char *memory, unsigned char *shadow)
{
    size_t size = diff->size;
    uint64_t sum = 0;
    for (size_t at = 0; at < size; at += sizeof(word)) {
        size_t left = size - at;
        unsigned bits = diff->bytes[size + at / 8] & (left < 8 ? (1U << left) - 1 : 0xff);
        if (!bits)
            continue;
        uint64_t value = peek_part(diff->bytes + at, left), changed = bytes_of(bits);
        /* Bulk data is worth a plain store. That could miss a write that races with it. */
        bool is_bulk = bits == 0xff && size > VGPU_DIFF_BLOCK;
        sum = add_to_checksum(sum, is_bulk ? replace(memory + at, value)
                                           : merge(memory + at, left, value, changed));
        put_part(shadow + at, (peek_part(shadow + at, left) & ~changed) | (value & changed), left);
    }
    return sum == diff->replaced;
}
