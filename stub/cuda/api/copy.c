/* Linear copies. With unified addressing the addresses decide what kind a copy is, so every form
 * comes down to one function. */
#include "proto/cuda_enums.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/upload.h"
#include "stub/cuda/multihost/transfer.h"

enum {
    SMALL_UPLOAD_MAX = 64 << 10,
    PIECE_BYTES = 2 << 20,
    PIECE_COUNT_MAX = 64,
};

enum typed_sides {
    UNTYPED = 0,
    TO_DEVICE = 1 << 0,
    FROM_DEVICE = 1 << 1,
};

static CUresult find_operands(struct vgpu_operand *target, CUdeviceptr to,
                              struct vgpu_operand *source, CUdeviceptr from, size_t size,
                              unsigned typed)
{
    VGPU_CUDA_TRY(vgpu_operand_init(target, vgpu_one_row(to, size), typed & TO_DEVICE));
    return vgpu_operand_init(source, vgpu_one_row(from, size), typed & FROM_DEVICE);
}

/* A copy that blocks has no use for a twin, and can move the program's own bytes. */
static bool moves_directly(const struct vgpu_call *call, const struct vgpu_operand *operand)
{
    return operand->place.kind == VGPU_PAGEABLE ||
           ((call->flags & VGPU_CALL_BLOCKING) && vgpu_operand_is_on_host(operand) &&
            operand->place.twin && vgpu_twin_is_at_rest(operand->place.twin));
}

/* Pinned bytes are sent as if they were pageable if they are few, or must all cross anyway. */
static bool is_worth_sending_early(const struct vgpu_operand *source)
{
    return vgpu_operand_is_on_host(source) &&
           (source->rows.width <= SMALL_UPLOAD_MAX ||
            (source->place.twin && vgpu_twin_is_at_rest(source->place.twin)));
}

static CUresult download(struct vgpu_call *call, const struct vgpu_operand *target,
                         const struct vgpu_operand *source, CUstream stream)
{
    struct vgpu_operand bare = {.place.kind = VGPU_PAGEABLE}; /* any twin of it has no part */
    VGPU_CUDA_TRY(vgpu_operands_before(call, &bare, source, stream));
    struct vgpu_send send = {
        .sink = target->bytes, .sink_size = source->rows.width, .drains = true};
    return vgpu_wait_vgpuDownload(call, source->rows.address, source->rows.width, stream, send);
}

static CUresult copy_on_host(struct vgpu_call *call, const struct vgpu_operand *target,
                             const struct vgpu_operand *source, CUstream stream)
{
    VGPU_CUDA_TRY(vgpu_operands_before(call, target, source, stream));
    struct vgpu_send send = {.must_wait = vgpu_operands_are_unseen(target, source)};
    CUresult result = vgpu_post_cuMemcpyAsync(call, target->rows.address, source->rows.address,
                                              source->rows.width, stream, send);
    return vgpu_operands_after(call, target, source, stream, result);
}

/* So that the device copies one piece of a twin while the next crosses the network. */
static CUresult copy_in_pieces(struct vgpu_call *call, struct vgpu_operand target,
                               struct vgpu_operand source, CUstream stream)
{
    size_t left = source.rows.width,
           piece = (left / PIECE_COUNT_MAX / PIECE_BYTES + 1) * PIECE_BYTES;
    for (; left; left -= source.rows.width) {
        target.rows.width = source.rows.width = VGPU_MIN(left, piece);
        VGPU_CUDA_TRY(copy_on_host(call, &target, &source, stream));
        target.rows.address += piece;
        source.rows.address += piece;
    }
    return CUDA_SUCCESS;
}

static CUresult copy_on_one_host(struct vgpu_call *call, struct vgpu_operand target,
                                 struct vgpu_operand source, CUstream stream)
{
    size_t size = source.rows.width;
    if (vgpu_stream_is_capturing(call, stream)) {
        VGPU_CUDA_TRY(vgpu_operand_keep(call, &target));
        VGPU_CUDA_TRY(vgpu_operand_keep(call, &source));
        return copy_on_host(call, &target, &source, stream);
    }
    if (vgpu_operand_is_on_host(&target) && vgpu_operand_is_on_host(&source)) {
        /* The driver too makes a copy within host memory synchronous. */
        VGPU_CUDA_TRY(vgpu_stream_synchronize(call, stream));
        memmove(target.bytes, source.bytes, size);
        return CUDA_SUCCESS;
    }
    VGPU_CUDA_TRY(vgpu_operands_await_writers(call, &target, &source, stream));
    if (moves_directly(call, &source))
        return vgpu_upload(call, &target, &source, stream);
    if (is_worth_sending_early(&source) && vgpu_upload_can_go_early(call, &target, stream)) {
        CUresult result = vgpu_upload_early(call, &target, &source, stream);
        if (result != CUDA_ERROR_NOT_READY)
            return result;
    }
    if (moves_directly(call, &target))
        return download(call, &target, &source, stream);
    /* Only the driver knows where unseen memory ends, and a copy that it refuses must do nothing.
     */
    bool may_split = !(call->flags & VGPU_CALL_BLOCKING) &&
                     (target.place.twin || source.place.twin) && target.place.kind != VGPU_UNSEEN &&
                     source.place.kind != VGPU_UNSEEN;
    return may_split ? copy_in_pieces(call, target, source, stream)
                     : copy_on_host(call, &target, &source, stream);
}

static CUresult copy_among_hosts(struct vgpu_call *call, struct vgpu_operand target,
                                 struct vgpu_operand source, CUstream stream)
{
    struct vgpu_redirect redirect;
    CUresult result = vgpu_redirect_begin(call, &redirect, &target, &source, &stream);
    if (result == CUDA_SUCCESS)
        result = vgpu_operands_are_apart(call, &target, &source)
                     ? vgpu_transfer_copy(call, &target, &source, stream)
                     : copy_on_one_host(call, target, source, stream);
    return vgpu_redirect_end(call, &redirect, result);
}

static CUresult copy(struct vgpu_call *call, CUdeviceptr to, CUdeviceptr from, size_t size,
                     CUstream stream, unsigned typed)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    if (!size)
        return CUDA_SUCCESS;
    struct vgpu_operand target, source;
    VGPU_CUDA_TRY(find_operands(&target, to, &source, from, size, typed));
    return vgpu_has_several_hosts() ? copy_among_hosts(call, target, source, stream)
                                    : copy_on_one_host(call, target, source, stream);
}

CUresult vgpu_cuMemcpyAsync(struct vgpu_call *call, CUdeviceptr dst, CUdeviceptr src,
                            size_t ByteCount, CUstream hStream)
{
    return copy(call, dst, src, ByteCount, hStream, UNTYPED);
}

CUresult vgpu_cuMemcpyHtoDAsync(struct vgpu_call *call, CUdeviceptr dstDevice, const void *srcHost,
                                size_t ByteCount, CUstream hStream)
{
    return copy(call, dstDevice, (uintptr_t)srcHost, ByteCount, hStream, TO_DEVICE);
}

CUresult vgpu_cuMemcpyDtoHAsync(struct vgpu_call *call, void *dstHost, CUdeviceptr srcDevice,
                                size_t ByteCount, CUstream hStream)
{
    return copy(call, (uintptr_t)dstHost, srcDevice, ByteCount, hStream, FROM_DEVICE);
}

CUresult vgpu_cuMemcpyDtoDAsync(struct vgpu_call *call, CUdeviceptr dstDevice,
                                CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    return copy(call, dstDevice, srcDevice, ByteCount, hStream, TO_DEVICE | FROM_DEVICE);
}

CUresult vgpu_cuMemcpyPeerAsync(struct vgpu_call *call, CUdeviceptr dstDevice, CUcontext dstContext,
                                CUdeviceptr srcDevice, CUcontext srcContext, size_t ByteCount,
                                CUstream hStream)
{
    struct vgpu_operand target, source;
    VGPU_CUDA_TRY(
        find_operands(&target, dstDevice, &source, srcDevice, ByteCount, TO_DEVICE | FROM_DEVICE));
    /* The contexts say nothing about host memory. */
    if (target.place.twin || source.place.twin || target.place.takes_remote_twins ||
        source.place.takes_remote_twins)
        return copy(call, dstDevice, srcDevice, ByteCount, hStream, TO_DEVICE | FROM_DEVICE);
    target.context = vgpu_id_of(dstContext);
    source.context = vgpu_id_of(srcContext);
    if (vgpu_has_several_hosts() && (vgpu_host_of(target.context) != call->host ||
                                     vgpu_host_of(source.context) != call->host)) {
        if (!vgpu_item_find(VGPU_CONTEXT, target.context) ||
            !vgpu_item_find(VGPU_CONTEXT, source.context))
            return CUDA_ERROR_INVALID_CONTEXT;
        return ByteCount ? copy_among_hosts(call, target, source, hStream) : CUDA_SUCCESS;
    }
    VGPU_CUDA_TRY(vgpu_operands_before(call, &target, &source, hStream));
    struct vgpu_send send = {.must_wait = vgpu_operands_are_unseen(&target, &source)};
    CUresult result = vgpu_post_cuMemcpyPeerAsync(call, dstDevice, dstContext, srcDevice,
                                                  srcContext, ByteCount, hStream, send);
    return vgpu_operands_after(call, &target, &source, hStream, result);
}

/* Plain copies in stream order. `failed` gets the index of one that is refused. */
static CUresult copy_each(struct vgpu_call *call, const CUdeviceptr *targets,
                          const CUdeviceptr *sources, const size_t *sizes, size_t count,
                          CUstream stream, bool must_have_read, size_t *failed)
{
    if (!targets || !sources || !sizes || !count)
        return CUDA_ERROR_INVALID_VALUE;
    bool reads_later = false;
    for (*failed = 0; *failed < count; ++*failed) {
        struct vgpu_operand target, source;
        VGPU_CUDA_TRY(find_operands(&target, targets[*failed], &source, sources[*failed],
                                    sizes[*failed], UNTYPED));
        reads_later |= source.place.kind != VGPU_PAGEABLE;
    }
    for (*failed = 0; *failed < count; ++*failed)
        VGPU_CUDA_TRY(
            copy(call, targets[*failed], sources[*failed], sizes[*failed], stream, UNTYPED));
    *failed = SIZE_MAX;
    return must_have_read && reads_later ? vgpu_stream_synchronize(call, stream) : CUDA_SUCCESS;
}

CUresult vgpu_cuMemcpyBatchAsync_old(struct vgpu_call *call, CUdeviceptr *dsts, CUdeviceptr *srcs,
                                     size_t *sizes, size_t count, CUmemcpyAttributes *attrs,
                                     size_t *attrsIdxs, size_t numAttrs, size_t *failIdx,
                                     CUstream hStream)
{
    size_t failed = SIZE_MAX;
    bool has_attributes = attrs && attrsIdxs && numAttrs && numAttrs <= count && attrsIdxs[0] == 0;
    bool must_have_read = false;
    for (size_t i = 0; has_attributes && i < numAttrs; i++) {
        CUmemcpySrcAccessOrder order = attrs[i].srcAccessOrder;
        has_attributes = VGPU_IN_ENUM(CUmemcpySrcAccessOrder, order);
        must_have_read |= order == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
    }
    CUresult result =
        has_attributes && !vgpu_stream_is_legacy(call, hStream)
            ? copy_each(call, dsts, srcs, sizes, count, hStream, must_have_read, &failed)
            : CUDA_ERROR_INVALID_VALUE;
    if (failIdx)
        *failIdx = failed;
    return result;
}

CUresult vgpu_cuMemcpyBatchAsync(struct vgpu_call *call, CUdeviceptr *dsts, CUdeviceptr *srcs,
                                 size_t *sizes, size_t count, CUmemcpyAttributes *attrs,
                                 size_t *attrsIdxs, size_t numAttrs, CUstream hStream)
{
    return vgpu_cuMemcpyBatchAsync_old(call, dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs,
                                       NULL, hStream);
}

CUresult vgpu_cuMemcpyWithAttributesAsync(struct vgpu_call *call, CUdeviceptr dst, CUdeviceptr src,
                                          size_t size, CUmemcpyAttributes *attr, CUstream hStream)
{
    if (!attr || !VGPU_IN_ENUM(CUmemcpySrcAccessOrder, attr->srcAccessOrder))
        return CUDA_ERROR_INVALID_VALUE;
    bool must_have_read = attr->srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL;
    return copy_each(call, &dst, &src, &size, 1, hStream, must_have_read, &(size_t){0});
}
