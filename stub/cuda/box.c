/* Copies of two and three dimensions, and those that involve arrays. */
#include "codec/box.h"

#include "proto/stub_bodies.h"
#include "stub/cuda/operand.h"
#include "stub/cuda/stream.h"

static unsigned char *row_of(const struct vgpu_operand *operand, size_t y, size_t z)
{
    return (unsigned char *)operand->bytes + z * operand->slice + y * operand->rows.pitch;
}

/* One slice's rows, or part of one row, that fit in a chunk. */
struct piece {
    size_t x, y, z, width, height;
};

static CUresult move_piece(struct vgpu_call *call, vgpuBox box, struct piece piece,
                           const struct vgpu_operand *pageable, bool is_upload,
                           unsigned char *chunk, CUstream stream)
{
    vgpuBoxSide *near = is_upload ? &box.source : &box.target,
                *far = is_upload ? &box.target : &box.source;
    *near = (vgpuBoxSide){.type = CU_MEMORYTYPE_HOST, .context = near->context};
    far->x += piece.x;
    far->y += piece.y;
    far->z += piece.z;
    box.width = piece.width;
    box.height = piece.height;
    box.depth = 1;
    if (is_upload) {
        for (size_t y = 0; y < piece.height; y++)
            memcpy(chunk + y * piece.width, row_of(pageable, piece.y + y, piece.z) + piece.x,
                   piece.width);
        call->bulk = chunk;
        call->bulk_size = piece.width * piece.height;
        return vgpu_wait_vgpuBoxUpload(call, &box, stream);
    }
    call->sink = chunk;
    call->sink_size = piece.width * piece.height;
    VGPU_CUDA_TRY(vgpu_wait_vgpuBoxDownload(call, &box, stream));
    for (size_t y = 0; y < piece.height; y++)
        memcpy(row_of(pageable, piece.y + y, piece.z) + piece.x, chunk + y * piece.width,
               piece.width);
    return CUDA_SUCCESS;
}

static CUresult move_pieces(struct vgpu_call *call, const vgpuBox *box,
                            const struct vgpu_operand *pageable, bool is_upload, CUstream stream)
{
    size_t width = VGPU_MIN(box->width, VGPU_CHUNK_BYTES),
           height = VGPU_MIN(box->height, VGPU_CHUNK_BYTES / width);
    unsigned char *chunk = vgpu_coder_alloc(&call->coder, width, height);
    if (!chunk)
        return call->coder.error;
    size_t mark = call->thread->arena.used;
    for (size_t z = 0; z < box->depth; z++) {
        for (size_t y = 0; y < box->height; y += height) {
            for (size_t x = 0; x < box->width; x += width) {
                struct piece piece = {x, y, z, VGPU_MIN(width, box->width - x),
                                      VGPU_MIN(height, box->height - y)};
                VGPU_CUDA_TRY(move_piece(call, *box, piece, pageable, is_upload, chunk, stream));
                vgpu_arena_rewind(&call->thread->arena, mark);
            }
        }
    }
    return CUDA_SUCCESS;
}

/* The driver too makes a copy within host memory synchronous. */
static CUresult copy_here(struct vgpu_call *call, const vgpuBox *box,
                          const struct vgpu_operand *target, const struct vgpu_operand *source,
                          CUstream stream)
{
    VGPU_CUDA_TRY(vgpu_stream_settle(call, stream));
    for (size_t z = 0; z < box->depth; z++) {
        for (size_t y = 0; y < box->height; y++)
            memmove(row_of(target, y, z), row_of(source, y, z), box->width);
    }
    return CUDA_SUCCESS;
}

static bool is_plainly_valid(const vgpuBox *box, const vgpuBoxSide *side)
{
    return side->pitch <= INT32_MAX && side->x + box->width <= side->pitch && !side->level &&
           !side->context && (box->depth == 1 || side->y + box->height <= side->height);
}

static CUresult copy(struct vgpu_call *call, vgpuBox box, CUstream stream)
{
    struct vgpu_item *context;
    struct vgpu_operand target, source;
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    VGPU_CUDA_TRY(vgpu_operand_init_box(&target, &box, &box.target));
    VGPU_CUDA_TRY(vgpu_operand_init_box(&source, &box, &box.source));
    if (!box.width || !box.height || !box.depth)
        return CUDA_SUCCESS;
    if (vgpu_stream_is_capturing(call, stream)) {
        VGPU_CUDA_TRY(vgpu_operand_keep(call, &target));
        VGPU_CUDA_TRY(vgpu_operand_keep(call, &source));
    } else if (vgpu_operand_is_on_host(&target) && vgpu_operand_is_on_host(&source)) {
        return copy_here(call, &box, &target, &source, stream);
    }
    box.target.address += vgpu_operand_shift(&target);
    box.source.address += vgpu_operand_shift(&source);
    VGPU_CUDA_TRY(vgpu_operands_before(call, &target, &source));
    call->must_wait |= !is_plainly_valid(&box, &box.target) || !is_plainly_valid(&box, &box.source);
    bool is_upload = source.place.kind == VGPU_PAGEABLE;
    CUresult result =
        is_upload || target.place.kind == VGPU_PAGEABLE
            ? move_pieces(call, &box, is_upload ? &source : &target, is_upload, stream)
            : vgpu_post_vgpuBoxCopy(call, &box, stream);
    return vgpu_operands_after(call, &target, &source, stream, result);
}

CUresult vgpu_cuMemcpy2DAsync(struct vgpu_call *call, const CUDA_MEMCPY2D *pCopy, CUstream hStream)
{
    if (!pCopy)
        return CUDA_ERROR_INVALID_VALUE;
    vgpuBox box = {VGPU_BOX_SIDE(pCopy, src), VGPU_BOX_SIDE(pCopy, dst), pCopy->WidthInBytes,
                   pCopy->Height, 1};
    box.source.height = box.source.y + box.height;
    box.target.height = box.target.y + box.height;
    return copy(call, box, hStream);
}

CUresult vgpu_cuMemcpy3DAsync(struct vgpu_call *call, const CUDA_MEMCPY3D *pCopy, CUstream hStream)
{
    return pCopy ? copy(call, vgpu_box_from_3d(pCopy), hStream) : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_cuMemcpy3DPeerAsync(struct vgpu_call *call, const CUDA_MEMCPY3D_PEER *pCopy,
                                  CUstream hStream)
{
    return pCopy ? copy(call, vgpu_box_from_peer(pCopy), hStream) : CUDA_ERROR_INVALID_VALUE;
}

static vgpuBoxSide in_array(CUarray array, size_t offset)
{
    return (vgpuBoxSide){.type = CU_MEMORYTYPE_ARRAY, .array = array, .x = offset};
}

static vgpuBoxSide in_row(CUmemorytype type, CUdeviceptr address, size_t size)
{
    return (vgpuBoxSide){.type = type, .address = address, .pitch = size, .height = 1};
}

static CUresult copy_row(struct vgpu_call *call, vgpuBoxSide target, vgpuBoxSide source,
                         size_t size, CUstream stream)
{
    return copy(call, (vgpuBox){source, target, size, 1, 1}, stream);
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

CUresult vgpu_cuArrayDestroy(struct vgpu_call *call, CUarray hArray)
{
    return vgpu_item_destroyed(hArray, vgpu_wait_cuArrayDestroy(call, hArray));
}

/* Kernels reach linear memory through a texture without being given its address. */
CUresult vgpu_cuTexObjectCreate(struct vgpu_call *call, CUtexObject *pTexObject,
                                const CUDA_RESOURCE_DESC *pResDesc,
                                const CUDA_TEXTURE_DESC *pTexDesc,
                                const CUDA_RESOURCE_VIEW_DESC *pResViewDesc)
{
    if (pResDesc && pResDesc->resType == CU_RESOURCE_TYPE_LINEAR)
        VGPU_CUDA_TRY(vgpu_twin_reach(call, pResDesc->res.linear.devPtr));
    if (pResDesc && pResDesc->resType == CU_RESOURCE_TYPE_PITCH2D)
        VGPU_CUDA_TRY(vgpu_twin_reach(call, pResDesc->res.pitch2D.devPtr));
    return vgpu_wait_cuTexObjectCreate(call, pTexObject, pResDesc, pTexDesc, pResViewDesc);
}
