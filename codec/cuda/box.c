#include "codec/cuda/box.h"

#include "codec/base/ranges.h"

/* The two structs of three dimensions have the same members, but for the peer's contexts. */

#define READ_SIDE(out, copy, side)                                                                 \
    (out) = VGPU_BOX_SIDE(copy, side), (out).z = (copy)->side##Z, (out).level = (copy)->side##LOD, \
    (out).height = (copy)->side##Height

#define READ_BOX(box, copy)                                                                        \
    READ_SIDE((box).source, copy, src), READ_SIDE((box).target, copy, dst),                        \
        (box).width = (copy)->WidthInBytes, (box).height = (copy)->Height,                         \
        (box).depth = (copy)->Depth

#define SIDE_MEMBERS(side, from)                                                                   \
    .side##MemoryType = (from).type,                                                               \
    .side##Host = (from).type == CU_MEMORYTYPE_HOST ? (void *)(uintptr_t)(from).address : NULL,    \
    .side##Device = (from).type == CU_MEMORYTYPE_HOST ? 0 : (from).address,                        \
    .side##Array = (from).array, .side##XInBytes = (from).x, .side##Y = (from).y,                  \
    .side##Z = (from).z, .side##LOD = (from).level, .side##Pitch = (from).pitch,                   \
    .side##Height = (from).height

#define BOX_MEMBERS(box)                                                                           \
    SIDE_MEMBERS(src, (box)->source), SIDE_MEMBERS(dst, (box)->target),                            \
        .WidthInBytes = (box)->width, .Height = (box)->height, .Depth = (box)->depth

vgpuBox vgpu_box_from_3d(const CUDA_MEMCPY3D *copy)
{
    vgpuBox box;
    READ_BOX(box, copy);
    return box;
}

vgpuBox vgpu_box_from_peer(const CUDA_MEMCPY3D_PEER *copy)
{
    vgpuBox box;
    READ_BOX(box, copy);
    box.source.context = copy->srcContext;
    box.target.context = copy->dstContext;
    return box;
}

CUDA_MEMCPY3D vgpu_box_to_3d(const vgpuBox *box)
{
    return (CUDA_MEMCPY3D){BOX_MEMBERS(box)};
}

CUDA_MEMCPY3D_PEER vgpu_box_to_peer(const vgpuBox *box)
{
    return (CUDA_MEMCPY3D_PEER){BOX_MEMBERS(box), .srcContext = box->source.context,
                                .dstContext = box->target.context};
}

/* *out = a * b + c */
static bool scale(uint64_t a, uint64_t b, uint64_t c, uint64_t *out)
{
    return !__builtin_mul_overflow(a, b, out) && !__builtin_add_overflow(*out, c, out);
}

bool vgpu_box_span(const vgpuBox *box, const vgpuBoxSide *side, struct vgpu_window *span)
{
    uint64_t first_row, offset, rows = 0;
    return scale(side->z, side->height, side->y, &first_row) &&
           scale(first_row, side->pitch, side->x, &offset) &&
           scale(1, side->address, offset, &span->base) &&
           (!box->height || !box->depth ||
            scale(box->depth - 1, side->height, box->height, &rows)) &&
           vgpu_rows_extent(side->pitch, box->width, rows, &span->size);
}
