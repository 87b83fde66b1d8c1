/* Linear copies. With unified addressing the addresses decide what kind a copy is, so every form
 * comes down to one function. */
#include "proto/stub_bodies.h"
#include "stub/cuda/operand.h"
#include "stub/cuda/stream.h"

/* One that fits in a chunk is posted, unless it is to block. A longer one waits for its stream, as
 * the driver's may, and then flows. */
static CUresult upload(struct vgpu_call *call, const struct vgpu_operand *target, const char *bytes,
                       size_t size, CUstream stream)
{
    CUdeviceptr address = target->rows.address;
    VGPU_CUDA_TRY(vgpu_twin_reach_through(call, bytes, size <= VGPU_SCANNED_UPLOAD_MAX ? size : 0));
    bool settles = size > VGPU_CHUNK_BYTES || (call->flags & VGPU_CALL_BLOCKING);
    call->must_wait = target->place.kind == VGPU_UNSEEN;
    call->bulk = bytes;
    call->bulk_size = VGPU_MIN(size, VGPU_CHUNK_BYTES);
    VGPU_CUDA_TRY(vgpu_post_vgpuUpload(call, address, size, stream, settles));
    call->any_context = true;
    for (size_t done = VGPU_CHUNK_BYTES; done < size; done += VGPU_CHUNK_BYTES) {
        call->bulk = bytes + done;
        call->bulk_size = VGPU_MIN(size - done, VGPU_CHUNK_BYTES);
        bool is_last = size - done <= VGPU_CHUNK_BYTES;
        VGPU_CUDA_TRY(vgpu_post_vgpuUploadMore(call, address + done, stream, is_last));
    }
    return CUDA_SUCCESS;
}

static CUresult download(struct vgpu_call *call, void *bytes, CUdeviceptr source, size_t size,
                         CUstream stream)
{
    call->sink = bytes;
    call->sink_size = size;
    return vgpu_wait_vgpuDownload(call, source, size, stream);
}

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

static CUresult copy(struct vgpu_call *call, CUdeviceptr to, CUdeviceptr from, size_t size,
                     CUstream stream, unsigned typed)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    if (!size)
        return CUDA_SUCCESS;
    struct vgpu_operand target, source;
    VGPU_CUDA_TRY(find_operands(&target, to, &source, from, size, typed));
    void *to_bytes = (void *)(uintptr_t)to, *from_bytes = (void *)(uintptr_t)from;

    /* The driver too makes a copy within host memory synchronous. */
    if (vgpu_operand_is_on_host(&target) && vgpu_operand_is_on_host(&source)) {
        VGPU_CUDA_TRY(vgpu_wait_cuStreamSynchronize(call, stream));
        memmove(to_bytes, from_bytes, size);
        return CUDA_SUCCESS;
    }
    if (source.place.kind == VGPU_PAGEABLE)
        return upload(call, &target, from_bytes, size, stream);
    if (target.place.kind == VGPU_PAGEABLE)
        return download(call, to_bytes, from, size, stream);
    VGPU_CUDA_TRY(vgpu_operands_before(call, &target, &source));
    return vgpu_operands_after(call, &target, &source, stream,
                               vgpu_post_cuMemcpyAsync(call, to, from, size, stream));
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
    VGPU_CUDA_TRY(vgpu_operands_before(call, &target, &source));
    return vgpu_operands_after(call, &target, &source, hStream,
                               vgpu_post_cuMemcpyPeerAsync(call, dstDevice, dstContext, srcDevice,
                                                           srcContext, ByteCount, hStream));
}
