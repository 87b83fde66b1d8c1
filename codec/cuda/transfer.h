/* A transfer is a copy between two hosts, or one host's stream waiting for the other's. The client
 * gives each worker its endpoint, in a slot of its choosing, and all three cut the bytes alike.
 * docs/architecture.md has the steps. Everything here is pure. */
#ifndef VGPU_CODEC_CUDA_TRANSFER_H
#define VGPU_CODEC_CUDA_TRANSFER_H

#include <stdbool.h>
#include <stdint.h>

enum {
    VGPU_TRANSFER_SLOT_MAX = 256,
    /* All of a copy's pieces are queued at once, and a driver's queue is not endless. */
    VGPU_PIECE_MAX = 64,
    VGPU_PIECE_BYTES_MIN = 1 << 20,
    /* How far a sender may be ahead of what its receiver has confirmed. */
    VGPU_TRANSFER_WINDOW = 4 << 20,
};

/* The device copies a piece at a time, through a ring of buffers in the slot's pinned memory. */
struct vgpu_chunking {
    uint64_t size, piece;
    unsigned count, buffers;
    uint64_t capacity; /* that the slot needs */
};

/* A piece of several rows is whole rows. False if the size overflows. */
static inline bool vgpu_chunking_init(struct vgpu_chunking *chunking, uint64_t width,
                                      uint64_t height)
{
    *chunking = (struct vgpu_chunking){.piece = 1, .buffers = 1};
    if (__builtin_mul_overflow(width, height, &chunking->size) || chunking->size > INT64_MAX / 8)
        return false;
    if (!chunking->size)
        return true;
    uint64_t least = chunking->size / VGPU_PIECE_MAX + 1, unit = height > 1 ? width : 4096;
    least = least > VGPU_PIECE_BYTES_MIN ? least : VGPU_PIECE_BYTES_MIN;
    chunking->piece = (least + unit - 1) / unit * unit;
    chunking->count = (unsigned)((chunking->size + chunking->piece - 1) / chunking->piece);
    chunking->buffers = chunking->piece > VGPU_TRANSFER_WINDOW ? 2 : 4;
    chunking->capacity =
        chunking->count > chunking->buffers ? chunking->buffers * chunking->piece : chunking->size;
    return true;
}

#endif
