/* Sets, linear and pitched. */
#include "proto/stub_bodies.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/multihost/transfer.h"

struct set {
    struct vgpu_rows rows; /* the width in elements */
    size_t element_size;
    unsigned value;
    bool is_pitched;
};

static CUresult post(struct vgpu_call *call, const struct set *set, CUdeviceptr at, CUstream stream,
                     struct vgpu_send send)
{
    size_t pitch = set->rows.pitch, width = set->rows.width, height = set->rows.height;
    switch (set->element_size) {
    case sizeof(uint8_t):
        return set->is_pitched
                   ? vgpu_post_cuMemsetD2D8Async(call, at, pitch, (uint8_t)set->value, width,
                                                 height, stream, send)
                   : vgpu_post_cuMemsetD8Async(call, at, (uint8_t)set->value, width, stream, send);
    case sizeof(uint16_t):
        return set->is_pitched ? vgpu_post_cuMemsetD2D16Async(call, at, pitch, (uint16_t)set->value,
                                                              width, height, stream, send)
                               : vgpu_post_cuMemsetD16Async(call, at, (uint16_t)set->value, width,
                                                            stream, send);
    default:
        return set->is_pitched
                   ? vgpu_post_cuMemsetD2D32Async(call, at, pitch, set->value, width, height,
                                                  stream, send)
                   : vgpu_post_cuMemsetD32Async(call, at, set->value, width, stream, send);
    }
}

static CUresult set_on_one_host(struct vgpu_call *call, const struct set *set,
                                struct vgpu_operand *target, CUstream stream)
{
    if (vgpu_stream_is_capturing(call, stream))
        VGPU_CUDA_TRY(vgpu_operand_keep(call, target));
    VGPU_CUDA_TRY(vgpu_operands_before(call, target, NULL, stream));
    bool is_misaligned =
        set->rows.address % set->element_size || set->rows.pitch % set->element_size;
    struct vgpu_send send = {.must_wait = is_misaligned || vgpu_operands_are_unseen(target, NULL)};
    return vgpu_operands_after(call, target, NULL, stream,
                               post(call, set, target->rows.address, stream, send));
}

static CUresult run(struct vgpu_call *call, struct set set, CUstream stream)
{
    struct vgpu_rows bytes = set.rows;
    struct vgpu_operand target;
    struct vgpu_redirect redirect;
    if (__builtin_mul_overflow(bytes.width, set.element_size, &bytes.width))
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_operand_init(&target, bytes, true));
    if (!vgpu_has_several_hosts())
        return set_on_one_host(call, &set, &target, stream);
    CUresult result = vgpu_redirect_begin(call, &redirect, &target, NULL, &stream);
    return vgpu_redirect_end(call, &redirect,
                             result ? result : set_on_one_host(call, &set, &target, stream));
}

CUresult vgpu_cuMemsetD8Async(struct vgpu_call *call, CUdeviceptr dstDevice, unsigned char uc,
                              size_t N, CUstream hStream)
{
    return run(call, (struct set){vgpu_one_row(dstDevice, N), sizeof uc, uc, false}, hStream);
}

CUresult vgpu_cuMemsetD2D8Async(struct vgpu_call *call, CUdeviceptr dstDevice, size_t dstPitch,
                                unsigned char uc, size_t Width, size_t Height, CUstream hStream)
{
    return run(call, (struct set){{dstDevice, dstPitch, Width, Height}, sizeof uc, uc, true},
               hStream);
}

CUresult vgpu_cuMemsetD16Async(struct vgpu_call *call, CUdeviceptr dstDevice, unsigned short us,
                               size_t N, CUstream hStream)
{
    return run(call, (struct set){vgpu_one_row(dstDevice, N), sizeof us, us, false}, hStream);
}

CUresult vgpu_cuMemsetD2D16Async(struct vgpu_call *call, CUdeviceptr dstDevice, size_t dstPitch,
                                 unsigned short us, size_t Width, size_t Height, CUstream hStream)
{
    return run(call, (struct set){{dstDevice, dstPitch, Width, Height}, sizeof us, us, true},
               hStream);
}

CUresult vgpu_cuMemsetD32Async(struct vgpu_call *call, CUdeviceptr dstDevice, unsigned int ui,
                               size_t N, CUstream hStream)
{
    return run(call, (struct set){vgpu_one_row(dstDevice, N), sizeof ui, ui, false}, hStream);
}

CUresult vgpu_cuMemsetD2D32Async(struct vgpu_call *call, CUdeviceptr dstDevice, size_t dstPitch,
                                 unsigned int ui, size_t Width, size_t Height, CUstream hStream)
{
    return run(call, (struct set){{dstDevice, dstPitch, Width, Height}, sizeof ui, ui, true},
               hStream);
}
