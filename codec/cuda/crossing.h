/* A crossing is a copy between two hosts, or one host's stream waiting for the other's. The client
 * gives each worker its half, in a berth of its choosing, and all three cut the bytes alike.
 * docs/architecture.md has the steps. Everything here is pure. */
#ifndef VGPU_CODEC_CUDA_CROSSING_H
#define VGPU_CODEC_CUDA_CROSSING_H

#include <stdbool.h>
#include <stdint.h>

enum {
    VGPU_BERTH_MAX = 256,
    /* All of a copy's pieces are queued at once, and a driver's queue is not endless. */
    VGPU_PIECE_MAX = 64,
    VGPU_PIECE_BYTES_MIN = 1 << 20,
    /* How far a sender may be ahead of what its receiver has confirmed. */
    VGPU_CROSSING_WINDOW = 4 << 20,
};

/* The device copies a piece at a time, through a ring of slots in the berth's pinned memory. */
struct vgpu_cut {
    uint64_t size, piece;
    unsigned count, slots;
    uint64_t capacity; /* that the berth needs */
};

/* A piece of several rows is whole rows. False if the size overflows. */
static inline bool vgpu_cut_init(struct vgpu_cut *cut, uint64_t width, uint64_t height)
{
    *cut = (struct vgpu_cut){.piece = 1, .slots = 1};
    if (__builtin_mul_overflow(width, height, &cut->size) || cut->size > INT64_MAX / 8)
        return false;
    if (!cut->size)
        return true;
    uint64_t least = cut->size / VGPU_PIECE_MAX + 1, unit = height > 1 ? width : 4096;
    least = least > VGPU_PIECE_BYTES_MIN ? least : VGPU_PIECE_BYTES_MIN;
    cut->piece = (least + unit - 1) / unit * unit;
    cut->count = (unsigned)((cut->size + cut->piece - 1) / cut->piece);
    cut->slots = cut->piece > VGPU_CROSSING_WINDOW ? 2 : 4;
    cut->capacity = cut->count > cut->slots ? cut->slots * cut->piece : cut->size;
    return true;
}

#endif
