/* Sets, linear and pitched. */
#include "proto/stub_bodies.h"
#include "stub/cuda/operand.h"
#include "stub/cuda/stream.h"

static CUresult before(struct vgpu_call *call, struct vgpu_operand *target, struct vgpu_rows rows,
                       size_t element_size, CUstream stream)
{
    if (__builtin_mul_overflow(rows.width, element_size, &rows.width))
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_operand_init(target, rows, true));
    if (vgpu_stream_is_capturing(call, stream))
        VGPU_CUDA_TRY(vgpu_operand_keep(call, target));
    VGPU_CUDA_TRY(vgpu_operands_before(call, target, NULL));
    call->must_wait |= rows.address % element_size || rows.pitch % element_size;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemsetD8Async(struct vgpu_call *call, CUdeviceptr dstDevice, unsigned char uc,
                              size_t N, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(before(call, &target, vgpu_one_row(dstDevice, N), sizeof uc, hStream));
    return vgpu_operands_after(
        call, &target, NULL, hStream,
        vgpu_post_cuMemsetD8Async(call, target.rows.address, uc, N, hStream));
}

CUresult vgpu_cuMemsetD2D8Async(struct vgpu_call *call, CUdeviceptr dstDevice, size_t dstPitch,
                                unsigned char uc, size_t Width, size_t Height, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(before(call, &target, (struct vgpu_rows){dstDevice, dstPitch, Width, Height},
                         sizeof uc, hStream));
    return vgpu_operands_after(call, &target, NULL, hStream,
                               vgpu_post_cuMemsetD2D8Async(call, target.rows.address, dstPitch, uc,
                                                           Width, Height, hStream));
}

CUresult vgpu_cuMemsetD16Async(struct vgpu_call *call, CUdeviceptr dstDevice, unsigned short us,
                               size_t N, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(before(call, &target, vgpu_one_row(dstDevice, N), sizeof us, hStream));
    return vgpu_operands_after(
        call, &target, NULL, hStream,
        vgpu_post_cuMemsetD16Async(call, target.rows.address, us, N, hStream));
}

CUresult vgpu_cuMemsetD2D16Async(struct vgpu_call *call, CUdeviceptr dstDevice, size_t dstPitch,
                                 unsigned short us, size_t Width, size_t Height, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(before(call, &target, (struct vgpu_rows){dstDevice, dstPitch, Width, Height},
                         sizeof us, hStream));
    return vgpu_operands_after(call, &target, NULL, hStream,
                               vgpu_post_cuMemsetD2D16Async(call, target.rows.address, dstPitch, us,
                                                            Width, Height, hStream));
}

CUresult vgpu_cuMemsetD32Async(struct vgpu_call *call, CUdeviceptr dstDevice, unsigned int ui,
                               size_t N, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(before(call, &target, vgpu_one_row(dstDevice, N), sizeof ui, hStream));
    return vgpu_operands_after(
        call, &target, NULL, hStream,
        vgpu_post_cuMemsetD32Async(call, target.rows.address, ui, N, hStream));
}

CUresult vgpu_cuMemsetD2D32Async(struct vgpu_call *call, CUdeviceptr dstDevice, size_t dstPitch,
                                 unsigned int ui, size_t Width, size_t Height, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(before(call, &target, (struct vgpu_rows){dstDevice, dstPitch, Width, Height},
                         sizeof ui, hStream));
    return vgpu_operands_after(call, &target, NULL, hStream,
                               vgpu_post_cuMemsetD2D32Async(call, target.rows.address, dstPitch, ui,
                                                            Width, Height, hStream));
}
