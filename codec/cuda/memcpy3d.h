/* Copies of up to three dimensions, in the one form that all of CUDA's come down to. This is pure.
 */
#ifndef VGPU_CODEC_CUDA_MEMCPY3D_H
#define VGPU_CODEC_CUDA_MEMCPY3D_H

#include "codec/base/window.h"
#include "proto/session.h"

/* For any of CUDA's three structs. Each side has only the pointer that its type selects. */
#define VGPU_MEMCPY3D_SIDE(copy, side)                                                               \
    ((vgpuMemcpy3dSide){                                                                             \
        .type = (copy)->side##MemoryType,                                                            \
        .address = (copy)->side##MemoryType == CU_MEMORYTYPE_HOST    ? (uintptr_t)(copy)->side##Host \
                   : (copy)->side##MemoryType == CU_MEMORYTYPE_ARRAY ? 0                             \
                                                                     : (copy)->side##Device,         \
        .array = (copy)->side##MemoryType == CU_MEMORYTYPE_ARRAY ? (copy)->side##Array : NULL,       \
        .x = (copy)->side##XInBytes,                                                                 \
        .y = (copy)->side##Y,                                                                        \
        .pitch = (copy)->side##Pitch})

vgpuMemcpy3d vgpu_memcpy3d_from_3d(const CUDA_MEMCPY3D *copy);
vgpuMemcpy3d vgpu_memcpy3d_from_peer(const CUDA_MEMCPY3D_PEER *copy);
CUDA_MEMCPY3D vgpu_memcpy3d_to_3d(const vgpuMemcpy3d *copy3d);
CUDA_MEMCPY3D_PEER vgpu_memcpy3d_to_peer(const vgpuMemcpy3d *copy3d);

static inline bool vgpu_memcpy3d_is_linear(const vgpuMemcpy3dSide *side)
{
    return side->type != CU_MEMORYTYPE_ARRAY;
}

/* From the first byte that a linear side touches to its last; false if that overflows. */
bool vgpu_memcpy3d_span(const vgpuMemcpy3d *copy3d, const vgpuMemcpy3dSide *side,
                        struct vgpu_window *span);

#endif
