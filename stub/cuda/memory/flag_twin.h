/* Over shm, a flag in shared pages would overtake data that has a twin. So once a session has any
 * twin, pinned allocations of one word get twins too. Larger ones stay shared, since they may hold
 * both a flag and its data, whose order sharing keeps exactly. Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_FLAG_TWIN_H
#define VGPU_STUB_MEMORY_FLAG_TWIN_H

#include "stub/cuda/memory/address_map.h"

static inline bool vgpu_place_may_be_flag(const struct vgpu_place *place)
{
    return place->kind == VGPU_PINNED && place->span.size <= sizeof(uint64_t);
}

/* After memory is added, which may be the first twin or such a word. */
CUresult vgpu_flag_twins_note(struct vgpu_call *call, const struct vgpu_place *added);

/* After a wait during which the host's `flag_moves` was odd, or changed. Its reply may have left
 * the worker before that knew of a word's twin. */
CUresult vgpu_flag_twins_fetch(struct vgpu_call *call);

#endif
