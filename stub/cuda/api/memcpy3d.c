/* Copies of two and three dimensions, and those that involve arrays. */
#include "codec/cuda/memcpy3d.h"

#include "codec/cuda/array.h"
#include "proto/cuda_enums.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/operand.h"
#include "stub/cuda/multihost/transfer.h"

static unsigned char *row_of(const struct vgpu_operand *operand, size_t y, size_t z)
{
    return (unsigned char *)operand->bytes + z * operand->slice + y * operand->rows.pitch;
}

/* One slice's rows, or part of one row, that fit in a chunk. */
struct piece {
    size_t x, y, z, width, height;
};

static CUresult move_piece(struct vgpu_call *call, vgpuMemcpy3d copy3d, struct piece piece,
                           const struct vgpu_operand *pageable, bool is_upload,
                           unsigned char *chunk, CUstream stream)
{
    vgpuMemcpy3dSide *near = is_upload ? &copy3d.source : &copy3d.target,
                     *far = is_upload ? &copy3d.target : &copy3d.source;
    *near = (vgpuMemcpy3dSide){.type = CU_MEMORYTYPE_HOST, .context = near->context};
    far->x += piece.x;
    far->y += piece.y;
    far->z += piece.z;
    copy3d.width = piece.width;
    copy3d.height = piece.height;
    copy3d.depth = 1;
    size_t size = piece.width * piece.height;
    if (is_upload) {
        for (size_t y = 0; y < piece.height; y++)
            memcpy(chunk + y * piece.width, row_of(pageable, piece.y + y, piece.z) + piece.x,
                   piece.width);
        VGPU_CUDA_TRY(vgpu_twin_map_through(call, chunk, size));
        return vgpu_wait_vgpuMemcpy3dUpload(
            call, &copy3d, stream, VGPU_SEND(.bulk = chunk, .bulk_size = size, .drains = true));
    }
    VGPU_CUDA_TRY(vgpu_wait_vgpuMemcpy3dDownload(
        call, &copy3d, stream, VGPU_SEND(.sink = chunk, .sink_size = size, .drains = true)));
    for (size_t y = 0; y < piece.height; y++)
        memcpy(row_of(pageable, piece.y + y, piece.z) + piece.x, chunk + y * piece.width,
               piece.width);
    return CUDA_SUCCESS;
}

static CUresult move_pieces(struct vgpu_call *call, const vgpuMemcpy3d *copy3d,
                            const struct vgpu_operand *pageable, bool is_upload, CUstream stream)
{
    size_t width = VGPU_MIN(copy3d->width, VGPU_CHUNK_BYTES),
           height = VGPU_MIN(copy3d->height, VGPU_CHUNK_BYTES / width);
    unsigned char *chunk = vgpu_coder_alloc(&call->coder, width, height);
    if (!chunk)
        return call->coder.error;
    size_t mark = call->thread->arena.used;
    for (size_t z = 0; z < copy3d->depth; z++) {
        for (size_t y = 0; y < copy3d->height; y += height) {
            for (size_t x = 0; x < copy3d->width; x += width) {
                struct piece piece = {x, y, z, VGPU_MIN(width, copy3d->width - x),
                                      VGPU_MIN(height, copy3d->height - y)};
                VGPU_CUDA_TRY(move_piece(call, *copy3d, piece, pageable, is_upload, chunk, stream));
                vgpu_arena_rewind(&call->thread->arena, mark);
            }
        }
    }
    return CUDA_SUCCESS;
}

/* The driver too makes a copy within host memory synchronous. */
static CUresult copy_here(struct vgpu_call *call, const vgpuMemcpy3d *copy3d,
                          const struct vgpu_operand *target, const struct vgpu_operand *source,
                          CUstream stream)
{
    VGPU_CUDA_TRY(vgpu_stream_synchronize(call, stream));
    for (size_t z = 0; z < copy3d->depth; z++) {
        for (size_t y = 0; y < copy3d->height; y++)
            memmove(row_of(target, y, z), row_of(source, y, z), copy3d->width);
    }
    return CUDA_SUCCESS;
}

static bool is_plainly_valid(const vgpuMemcpy3d *copy3d, const vgpuMemcpy3dSide *side)
{
    return side->pitch <= INT32_MAX && side->x + copy3d->width <= side->pitch && !side->level &&
           !side->context && (copy3d->depth == 1 || side->y + copy3d->height <= side->height);
}

static CUresult copy_on_one_host(struct vgpu_call *call, vgpuMemcpy3d copy3d,
                                 struct vgpu_operand target, struct vgpu_operand source,
                                 CUstream stream)
{
    if (vgpu_stream_is_capturing(call, stream)) {
        VGPU_CUDA_TRY(vgpu_operand_keep(call, &target));
        VGPU_CUDA_TRY(vgpu_operand_keep(call, &source));
    } else if (vgpu_operand_is_on_host(&target) && vgpu_operand_is_on_host(&source)) {
        return copy_here(call, &copy3d, &target, &source, stream);
    } else {
        VGPU_CUDA_TRY(vgpu_operands_await_writers(call, &target, &source, stream));
    }
    copy3d.target.address += vgpu_operand_shift(&target);
    copy3d.source.address += vgpu_operand_shift(&source);
    VGPU_CUDA_TRY(vgpu_operands_before(call, &target, &source, stream));
    struct vgpu_send send = {.must_wait = vgpu_operands_are_unseen(&target, &source) ||
                                          !is_plainly_valid(&copy3d, &copy3d.target) ||
                                          !is_plainly_valid(&copy3d, &copy3d.source)};
    bool is_upload = source.place.kind == VGPU_PAGEABLE;
    CUresult result =
        is_upload || target.place.kind == VGPU_PAGEABLE
            ? move_pieces(call, &copy3d, is_upload ? &source : &target, is_upload, stream)
            : vgpu_post_vgpuMemcpy3dCopy(call, &copy3d, stream, send);
    return vgpu_operands_after(call, &target, &source, stream, result);
}

static bool rows_fit(const vgpuMemcpy3d *copy3d, const vgpuMemcpy3dSide *side)
{
    return !vgpu_memcpy3d_is_linear(side) || copy3d->height * copy3d->depth == 1 ||
           side->x + copy3d->width <= side->pitch;
}

static CUresult copy_among_hosts(struct vgpu_call *call, vgpuMemcpy3d copy3d,
                                 struct vgpu_operand target, struct vgpu_operand source,
                                 CUstream stream)
{
    struct vgpu_redirect redirect;
    CUresult result = vgpu_redirect_begin(call, &redirect, &target, &source, &stream);
    /* A context says nothing of host memory, so one of another host's need not be named. */
    if (copy3d.target.context && vgpu_host_of(target.context) != call->host)
        copy3d.target.context = vgpu_handle_for(call->thread->current);
    if (copy3d.source.context && vgpu_host_of(source.context) != call->host)
        copy3d.source.context = vgpu_handle_for(call->thread->current);
    if (result == CUDA_SUCCESS && !vgpu_operands_are_apart(call, &target, &source))
        result = copy_on_one_host(call, copy3d, target, source, stream);
    else if (result == CUDA_SUCCESS)
        result = rows_fit(&copy3d, &copy3d.target) && rows_fit(&copy3d, &copy3d.source)
                     ? vgpu_transfer_copy(call, &target, &source, stream)
                     : CUDA_ERROR_INVALID_VALUE;
    return vgpu_redirect_end(call, &redirect, result);
}

static CUresult copy(struct vgpu_call *call, vgpuMemcpy3d copy3d, CUstream stream)
{
    struct vgpu_item *context;
    struct vgpu_operand target, source;
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    VGPU_CUDA_TRY(vgpu_operand_init_memcpy3d(&target, &copy3d, &copy3d.target));
    VGPU_CUDA_TRY(vgpu_operand_init_memcpy3d(&source, &copy3d, &copy3d.source));
    if (!copy3d.width || !copy3d.height || !copy3d.depth)
        return CUDA_SUCCESS;
    return vgpu_has_several_hosts() ? copy_among_hosts(call, copy3d, target, source, stream)
                                    : copy_on_one_host(call, copy3d, target, source, stream);
}

CUresult vgpu_cuMemcpy2DAsync(struct vgpu_call *call, const CUDA_MEMCPY2D *pCopy, CUstream hStream)
{
    if (!pCopy)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuMemcpy3d copy3d = {VGPU_MEMCPY3D_SIDE(pCopy, src), VGPU_MEMCPY3D_SIDE(pCopy, dst),
                           pCopy->WidthInBytes, pCopy->Height, 1};
    copy3d.source.height = copy3d.source.y + copy3d.height;
    copy3d.target.height = copy3d.target.y + copy3d.height;
    return copy(call, copy3d, hStream);
}

CUresult vgpu_cuMemcpy3DAsync(struct vgpu_call *call, const CUDA_MEMCPY3D *pCopy, CUstream hStream)
{
    return pCopy ? copy(call, vgpu_memcpy3d_from_3d(pCopy), hStream) : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_cuMemcpy3DPeerAsync(struct vgpu_call *call, const CUDA_MEMCPY3D_PEER *pCopy,
                                  CUstream hStream)
{
    return pCopy ? copy(call, vgpu_memcpy3d_from_peer(pCopy), hStream) : CUDA_ERROR_INVALID_VALUE;
}

static vgpuMemcpy3dSide in_array(CUarray array, size_t offset)
{
    return (vgpuMemcpy3dSide){.type = CU_MEMORYTYPE_ARRAY, .array = array, .x = offset};
}

static vgpuMemcpy3dSide in_row(CUmemorytype type, CUdeviceptr address, size_t size)
{
    return (vgpuMemcpy3dSide){.type = type, .address = address, .pitch = size, .height = 1};
}

static CUresult copy_row(struct vgpu_call *call, vgpuMemcpy3dSide target, vgpuMemcpy3dSide source,
                         size_t size, CUstream stream)
{
    return copy(call, (vgpuMemcpy3d){source, target, size, 1, 1}, stream);
}

CUresult vgpu_cuMemcpyHtoAAsync(struct vgpu_call *call, CUarray dstArray, size_t dstOffset,
                                const void *srcHost, size_t ByteCount, CUstream hStream)
{
    return copy_row(call, in_array(dstArray, dstOffset),
                    in_row(CU_MEMORYTYPE_HOST, (uintptr_t)srcHost, ByteCount), ByteCount, hStream);
}

CUresult vgpu_cuMemcpyAtoHAsync(struct vgpu_call *call, void *dstHost, CUarray srcArray,
                                size_t srcOffset, size_t ByteCount, CUstream hStream)
{
    return copy_row(call, in_row(CU_MEMORYTYPE_HOST, (uintptr_t)dstHost, ByteCount),
                    in_array(srcArray, srcOffset), ByteCount, hStream);
}

CUresult vgpu_cuMemcpyDtoA(struct vgpu_call *call, CUarray dstArray, size_t dstOffset,
                           CUdeviceptr srcDevice, size_t ByteCount)
{
    call->flags |= VGPU_CALL_BLOCKING;
    return copy_row(call, in_array(dstArray, dstOffset),
                    in_row(CU_MEMORYTYPE_DEVICE, srcDevice, ByteCount), ByteCount, NULL);
}

CUresult vgpu_cuMemcpyAtoD(struct vgpu_call *call, CUdeviceptr dstDevice, CUarray srcArray,
                           size_t srcOffset, size_t ByteCount)
{
    call->flags |= VGPU_CALL_BLOCKING;
    return copy_row(call, in_row(CU_MEMORYTYPE_DEVICE, dstDevice, ByteCount),
                    in_array(srcArray, srcOffset), ByteCount, NULL);
}

CUresult vgpu_cuMemcpyAtoA(struct vgpu_call *call, CUarray dstArray, size_t dstOffset,
                           CUarray srcArray, size_t srcOffset, size_t ByteCount)
{
    return copy_row(call, in_array(dstArray, dstOffset), in_array(srcArray, srcOffset), ByteCount,
                    NULL);
}

/* Leaves `*size` alone for a pointer. Two arrays must agree. */
static CUresult find_element_size(struct vgpu_call *call, const CUmemcpy3DOperand *operand,
                                  size_t *size)
{
    if (operand->type != CU_MEMCPY_OPERAND_TYPE_ARRAY)
        return operand->type == CU_MEMCPY_OPERAND_TYPE_POINTER ? CUDA_SUCCESS
                                                               : CUDA_ERROR_INVALID_VALUE;
    CUDA_ARRAY3D_DESCRIPTOR shape = {0};
    VGPU_CUDA_TRY(vgpu_cached_cuArray3DGetDescriptor(call, &shape, operand->op.array.array));
    size_t own = vgpu_array_element_bytes(&shape);
    if (!own)
        vgpu_coder_unserved(&call->coder);
    vgpu_coder_expect(&call->coder, !*size || *size == own);
    *size = own;
    return call->coder.error;
}

/* A batch counts in elements. False if the side can't hold the extent. */
static bool side_of(const CUmemcpy3DOperand *operand, CUextent3D extent, size_t element,
                    vgpuMemcpy3dSide *side)
{
    if (operand->type == CU_MEMCPY_OPERAND_TYPE_ARRAY) {
        CUoffset3D offset = operand->op.array.offset;
        *side = (vgpuMemcpy3dSide){.type = CU_MEMORYTYPE_ARRAY,
                                   .array = operand->op.array.array,
                                   .y = offset.y,
                                   .z = offset.z};
        return !__builtin_mul_overflow(offset.x, element, &side->x);
    }
    size_t row = operand->op.ptr.rowLength, layer = operand->op.ptr.layerHeight;
    *side = (vgpuMemcpy3dSide){.type = CU_MEMORYTYPE_UNIFIED,
                               .address = operand->op.ptr.ptr,
                               .height = layer ? layer : extent.height};
    return !__builtin_mul_overflow(row ? row : extent.width, element, &side->pitch) &&
           (!row || row >= extent.width) && side->height >= extent.height;
}

static CUresult copy3d_of(struct vgpu_call *call, const CUDA_MEMCPY3D_BATCH_OP *item,
                          vgpuMemcpy3d *copy3d)
{
    size_t element = 0;
    VGPU_CUDA_TRY(find_element_size(call, &item->src, &element));
    VGPU_CUDA_TRY(find_element_size(call, &item->dst, &element));
    element += !element;
    *copy3d = (vgpuMemcpy3d){.height = item->extent.height, .depth = item->extent.depth};
    if (__builtin_mul_overflow(item->extent.width, element, &copy3d->width) || !copy3d->width ||
        !copy3d->height || !copy3d->depth ||
        !VGPU_IN_ENUM(CUmemcpySrcAccessOrder, item->srcAccessOrder) ||
        !side_of(&item->src, item->extent, element, &copy3d->source) ||
        !side_of(&item->dst, item->extent, element, &copy3d->target))
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_operand operand;
    VGPU_CUDA_TRY(vgpu_operand_init_memcpy3d(&operand, copy3d, &copy3d->source));
    return vgpu_operand_init_memcpy3d(&operand, copy3d, &copy3d->target);
}

/* Plain copies in stream order, all checked before the first. `failed` gets a refused one's index.
 */
static CUresult copy_each(struct vgpu_call *call, const CUDA_MEMCPY3D_BATCH_OP *items, size_t count,
                          CUstream stream, size_t *failed)
{
    vgpuMemcpy3d copy3d;
    bool must_have_read = false;
    size_t mark = call->thread->arena.used;
    for (*failed = 0; *failed < count; ++*failed) {
        VGPU_CUDA_TRY(copy3d_of(call, &items[*failed], &copy3d));
        must_have_read |=
            items[*failed].srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
        vgpu_arena_rewind(&call->thread->arena, mark);
    }
    for (*failed = 0; *failed < count; ++*failed) {
        VGPU_CUDA_TRY(copy3d_of(call, &items[*failed], &copy3d));
        VGPU_CUDA_TRY(copy(call, copy3d, stream));
        vgpu_arena_rewind(&call->thread->arena, mark);
    }
    *failed = SIZE_MAX;
    return must_have_read ? vgpu_stream_synchronize(call, stream) : CUDA_SUCCESS;
}

CUresult vgpu_cuMemcpy3DBatchAsync_old(struct vgpu_call *call, size_t numOps,
                                       CUDA_MEMCPY3D_BATCH_OP *opList, size_t *failIdx,
                                       unsigned long long flags, CUstream hStream)
{
    size_t failed = SIZE_MAX;
    CUresult result = !numOps || !opList || flags || vgpu_stream_is_legacy(call, hStream)
                          ? CUDA_ERROR_INVALID_VALUE
                          : copy_each(call, opList, numOps, hStream, &failed);
    if (failIdx)
        *failIdx = failed;
    return result;
}

CUresult vgpu_cuMemcpy3DBatchAsync(struct vgpu_call *call, size_t numOps,
                                   CUDA_MEMCPY3D_BATCH_OP *opList, unsigned long long flags,
                                   CUstream hStream)
{
    return vgpu_cuMemcpy3DBatchAsync_old(call, numOps, opList, NULL, flags, hStream);
}

CUresult vgpu_cuMemcpy3DWithAttributesAsync(struct vgpu_call *call, CUDA_MEMCPY3D_BATCH_OP *op,
                                            unsigned long long flags, CUstream hStream)
{
    return !op || flags ? CUDA_ERROR_INVALID_VALUE : copy_each(call, op, 1, hStream, &(size_t){0});
}
