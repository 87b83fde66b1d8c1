/* Copies of up to three dimensions, in the one form that all of CUDA's come down to. This is pure.
 */
#ifndef VGPU_CODEC_CUDA_BOX_H
#define VGPU_CODEC_CUDA_BOX_H

#include "codec/base/window.h"
#include "proto/session.h"

/* For any of CUDA's three structs. Each side has only the pointer that its type selects. */
#define VGPU_BOX_SIDE(copy, side)                                                                    \
    ((vgpuBoxSide){                                                                                  \
        .type = (copy)->side##MemoryType,                                                            \
        .address = (copy)->side##MemoryType == CU_MEMORYTYPE_HOST    ? (uintptr_t)(copy)->side##Host \
                   : (copy)->side##MemoryType == CU_MEMORYTYPE_ARRAY ? 0                             \
                                                                     : (copy)->side##Device,         \
        .array = (copy)->side##MemoryType == CU_MEMORYTYPE_ARRAY ? (copy)->side##Array : NULL,       \
        .x = (copy)->side##XInBytes,                                                                 \
        .y = (copy)->side##Y,                                                                        \
        .pitch = (copy)->side##Pitch})

vgpuBox vgpu_box_from_3d(const CUDA_MEMCPY3D *copy);
vgpuBox vgpu_box_from_peer(const CUDA_MEMCPY3D_PEER *copy);
CUDA_MEMCPY3D vgpu_box_to_3d(const vgpuBox *box);
CUDA_MEMCPY3D_PEER vgpu_box_to_peer(const vgpuBox *box);

static inline bool vgpu_box_is_linear(const vgpuBoxSide *side)
{
    return side->type != CU_MEMORYTYPE_ARRAY;
}

/* From the first byte that a linear side touches to its last; false if that overflows. */
bool vgpu_box_span(const vgpuBox *box, const vgpuBoxSide *side, struct vgpu_window *span);

#endif
