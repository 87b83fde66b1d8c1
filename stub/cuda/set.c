/* Sets, linear and pitched. */
#include "proto/stub_bodies.h"
#include "stub/cuda/operand.h"

static CUresult before(struct vgpu_call *call, struct vgpu_operand *target, struct vgpu_rows rows,
                       size_t element_size)
{
    if (__builtin_mul_overflow(rows.width, element_size, &rows.width))
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_operand_init(target, rows, true));
    VGPU_CUDA_TRY(vgpu_operands_before(call, target, NULL));
    call->must_wait |= rows.address % element_size || rows.pitch % element_size;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemsetD8Async(struct vgpu_call *call, CUdeviceptr dstDevice, unsigned char uc,
                              size_t N, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(before(call, &target, vgpu_one_row(dstDevice, N), sizeof uc));
    return vgpu_operands_after(call, &target, NULL, hStream,
                               vgpu_post_cuMemsetD8Async(call, dstDevice, uc, N, hStream));
}

CUresult vgpu_cuMemsetD2D8Async(struct vgpu_call *call, CUdeviceptr dstDevice, size_t dstPitch,
                                unsigned char uc, size_t Width, size_t Height, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(
        before(call, &target, (struct vgpu_rows){dstDevice, dstPitch, Width, Height}, sizeof uc));
    return vgpu_operands_after(
        call, &target, NULL, hStream,
        vgpu_post_cuMemsetD2D8Async(call, dstDevice, dstPitch, uc, Width, Height, hStream));
}

CUresult vgpu_cuMemsetD16Async(struct vgpu_call *call, CUdeviceptr dstDevice, unsigned short us,
                               size_t N, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(before(call, &target, vgpu_one_row(dstDevice, N), sizeof us));
    return vgpu_operands_after(call, &target, NULL, hStream,
                               vgpu_post_cuMemsetD16Async(call, dstDevice, us, N, hStream));
}

CUresult vgpu_cuMemsetD2D16Async(struct vgpu_call *call, CUdeviceptr dstDevice, size_t dstPitch,
                                 unsigned short us, size_t Width, size_t Height, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(
        before(call, &target, (struct vgpu_rows){dstDevice, dstPitch, Width, Height}, sizeof us));
    return vgpu_operands_after(
        call, &target, NULL, hStream,
        vgpu_post_cuMemsetD2D16Async(call, dstDevice, dstPitch, us, Width, Height, hStream));
}

CUresult vgpu_cuMemsetD32Async(struct vgpu_call *call, CUdeviceptr dstDevice, unsigned int ui,
                               size_t N, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(before(call, &target, vgpu_one_row(dstDevice, N), sizeof ui));
    return vgpu_operands_after(call, &target, NULL, hStream,
                               vgpu_post_cuMemsetD32Async(call, dstDevice, ui, N, hStream));
}

CUresult vgpu_cuMemsetD2D32Async(struct vgpu_call *call, CUdeviceptr dstDevice, size_t dstPitch,
                                 unsigned int ui, size_t Width, size_t Height, CUstream hStream)
{
    struct vgpu_operand target;
    VGPU_CUDA_TRY(
        before(call, &target, (struct vgpu_rows){dstDevice, dstPitch, Width, Height}, sizeof ui));
    return vgpu_operands_after(
        call, &target, NULL, hStream,
        vgpu_post_cuMemsetD2D32Async(call, dstDevice, dstPitch, ui, Width, Height, hStream));
}
