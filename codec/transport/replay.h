/* The bytes of a stream that may have to be sent again, in a queue of blocks. A position
 * counts bytes from the stream's start. Its owner provides the locking. */
#ifndef VGPU_TRANSPORT_REPLAY_H
#define VGPU_TRANSPORT_REPLAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "codec/base/status.h"

enum {
    /* Eight TLS records, so that bulk bytes go to the socket several records at a time. */
    VGPU_REPLAY_BLOCK_BYTES = 130 << 10,
};

struct vgpu_replay_block {
    struct vgpu_replay_block *next;
    uint64_t start;
    size_t size;
    unsigned char bytes[VGPU_REPLAY_BLOCK_BYTES];
};

/* All zero is an empty one. */
struct vgpu_replay {
    struct vgpu_replay_block *oldest, *newest;
    struct vgpu_replay_block *pool; /* free blocks, the latest first: it may be cached */
    unsigned block_count;           /* not counting the pool */
};

void vgpu_replay_fini(struct vgpu_replay *replay);

static inline bool vgpu_replay_is_full(const struct vgpu_replay *replay, size_t window)
{
    return replay->block_count >= window / VGPU_REPLAY_BLOCK_BYTES;
}

/* Adds an empty `newest`, whose bytes will start at `position`. */
VGPU_MUST_CHECK vgpu_status vgpu_replay_extend(struct vgpu_replay *replay, uint64_t position);

/* Lets go of the blocks that end at or before `position`. */
void vgpu_replay_trim(struct vgpu_replay *replay, uint64_t position);

/* The same, but it leaves `newest` alone, and frees the blocks instead of keeping them for reuse.
 */
void vgpu_replay_shrink(struct vgpu_replay *replay, uint64_t position);

/* The bytes from `position` to the end of their block; null if none is kept there. */
const unsigned char *vgpu_replay_find(const struct vgpu_replay *replay, uint64_t position,
                                      size_t *size);

#endif
