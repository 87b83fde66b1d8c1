#include "codec/transport/replay.h"

#include <stdlib.h>

static void free_pool(struct vgpu_replay *replay)
{
    while (replay->pool) {
        struct vgpu_replay_block *block = replay->pool;
        replay->pool = block->next;
        free(block);
    }
}

void vgpu_replay_fini(struct vgpu_replay *replay)
{
    vgpu_replay_trim(replay, UINT64_MAX);
    free_pool(replay);
}

vgpu_status vgpu_replay_extend(struct vgpu_replay *replay, uint64_t position)
{
    struct vgpu_replay_block *block = replay->pool;
    if (block)
        replay->pool = block->next;
    else
        block = malloc(sizeof *block);
    if (!block)
        return VGPU_NO_MEMORY;
    block->next = NULL;
    block->start = position;
    block->size = 0;
    *(replay->newest ? &replay->newest->next : &replay->oldest) = block;
    replay->newest = block;
    replay->block_count++;
    return VGPU_OK;
}

static void trim_before(struct vgpu_replay *replay, uint64_t position,
                        const struct vgpu_replay_block *kept)
{
    while (replay->oldest != kept && replay->oldest->start + replay->oldest->size <= position) {
        struct vgpu_replay_block *block = replay->oldest;
        replay->oldest = block->next;
        block->next = replay->pool;
        replay->pool = block;
        replay->block_count--;
    }
}

void vgpu_replay_trim(struct vgpu_replay *replay, uint64_t position)
{
    trim_before(replay, position, NULL);
    if (!replay->oldest)
        replay->newest = NULL;
}

void vgpu_replay_shrink(struct vgpu_replay *replay, uint64_t position)
{
    trim_before(replay, position, replay->newest);
    free_pool(replay);
}

const unsigned char *vgpu_replay_find(const struct vgpu_replay *replay, uint64_t position,
                                      size_t *size)
{
    const struct vgpu_replay_block *block = replay->newest;
    if (block && position < block->start)
        block = replay->oldest;
    while (block && position - block->start >= block->size)
        block = block->next;
    if (!block)
        return NULL;
    *size = block->size - (size_t)(position - block->start);
    return block->bytes + (position - block->start);
}
