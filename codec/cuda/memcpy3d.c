#include "codec/cuda/memcpy3d.h"

#include "codec/base/ranges.h"

/* The two structs of three dimensions have the same members, but for the peer's contexts. */

#define READ_SIDE(out, copy, side)                                                                 \
    (out) = VGPU_MEMCPY3D_SIDE(copy, side), (out).z = (copy)->side##Z,                             \
    (out).level = (copy)->side##LOD, (out).height = (copy)->side##Height

#define READ_COPY3D(copy3d, copy)                                                                  \
    READ_SIDE((copy3d).source, copy, src), READ_SIDE((copy3d).target, copy, dst),                  \
        (copy3d).width = (copy)->WidthInBytes, (copy3d).height = (copy)->Height,                   \
        (copy3d).depth = (copy)->Depth

#define SIDE_MEMBERS(side, from)                                                                   \
    .side##MemoryType = (from).type,                                                               \
    .side##Host = (from).type == CU_MEMORYTYPE_HOST ? (void *)(uintptr_t)(from).address : NULL,    \
    .side##Device = (from).type == CU_MEMORYTYPE_HOST ? 0 : (from).address,                        \
    .side##Array = (from).array, .side##XInBytes = (from).x, .side##Y = (from).y,                  \
    .side##Z = (from).z, .side##LOD = (from).level, .side##Pitch = (from).pitch,                   \
    .side##Height = (from).height

#define COPY3D_MEMBERS(copy3d)                                                                     \
    SIDE_MEMBERS(src, (copy3d)->source), SIDE_MEMBERS(dst, (copy3d)->target),                      \
        .WidthInBytes = (copy3d)->width, .Height = (copy3d)->height, .Depth = (copy3d)->depth

vgpuMemcpy3d vgpu_memcpy3d_from_3d(const CUDA_MEMCPY3D *copy)
{
    vgpuMemcpy3d copy3d;
    READ_COPY3D(copy3d, copy);
    return copy3d;
}

vgpuMemcpy3d vgpu_memcpy3d_from_peer(const CUDA_MEMCPY3D_PEER *copy)
{
    vgpuMemcpy3d copy3d;
    READ_COPY3D(copy3d, copy);
    copy3d.source.context = copy->srcContext;
    copy3d.target.context = copy->dstContext;
    return copy3d;
}

CUDA_MEMCPY3D vgpu_memcpy3d_to_3d(const vgpuMemcpy3d *copy3d)
{
    return (CUDA_MEMCPY3D){COPY3D_MEMBERS(copy3d)};
}

CUDA_MEMCPY3D_PEER vgpu_memcpy3d_to_peer(const vgpuMemcpy3d *copy3d)
{
    return (CUDA_MEMCPY3D_PEER){COPY3D_MEMBERS(copy3d), .srcContext = copy3d->source.context,
                                .dstContext = copy3d->target.context};
}

/* *out = a * b + c */
static bool scale(uint64_t a, uint64_t b, uint64_t c, uint64_t *out)
{
    return !__builtin_mul_overflow(a, b, out) && !__builtin_add_overflow(*out, c, out);
}

bool vgpu_memcpy3d_span(const vgpuMemcpy3d *copy3d, const vgpuMemcpy3dSide *side,
                        struct vgpu_window *span)
{
    uint64_t first_row, offset, rows = 0;
    return scale(side->z, side->height, side->y, &first_row) &&
           scale(first_row, side->pitch, side->x, &offset) &&
           scale(1, side->address, offset, &span->base) &&
           (!copy3d->height || !copy3d->depth ||
            scale(copy3d->depth - 1, side->height, copy3d->height, &rows)) &&
           vgpu_rows_extent(side->pitch, copy3d->width, rows, &span->size);
}
