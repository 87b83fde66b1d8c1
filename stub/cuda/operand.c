#include "stub/cuda/operand.h"

#include "proto/stub_callers.h"

CUresult vgpu_operand_init(struct vgpu_operand *operand, struct vgpu_rows rows, bool on_device)
{
    uint64_t extent;
    if (!vgpu_rows_extent(rows.pitch, rows.width, rows.height, &extent) ||
        (extent && !rows.address) || (rows.height > 1 && rows.pitch < rows.width))
        return CUDA_ERROR_INVALID_VALUE;
    operand->rows = rows;
    operand->place = extent ? vgpu_memory_locate(rows.address, on_device)
                            : (struct vgpu_place){.kind = VGPU_UNSEEN};
    /* A module's variables lie side by side in memory that only the driver knows the end of. */
    if (operand->place.span.size && !vgpu_window_holds(operand->place.span, rows.address, extent)) {
        if (operand->place.kind != VGPU_VARIABLE)
            return CUDA_ERROR_INVALID_VALUE;
        operand->place = (struct vgpu_place){.kind = VGPU_UNSEEN};
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_operands_before(struct vgpu_call *call, const struct vgpu_operand *target,
                              const struct vgpu_operand *source)
{
    if (source && source->place.twin)
        VGPU_CUDA_TRY(vgpu_twin_before_read(call, source->place.twin, source->rows));
    if (target->place.twin)
        VGPU_CUDA_TRY(vgpu_twin_before_write(call, target->place.twin, target->rows));
    call->must_wait =
        target->place.kind == VGPU_UNSEEN || (source && source->place.kind == VGPU_UNSEEN);
    return CUDA_SUCCESS;
}

CUresult vgpu_operands_after(struct vgpu_call *call, const struct vgpu_operand *target,
                             const struct vgpu_operand *source, CUstream stream, CUresult result)
{
    VGPU_CUDA_TRY(result);
    if (target->place.twin)
        VGPU_CUDA_TRY(vgpu_twin_after_write(call, target->place.twin, target->rows, stream));
    bool touches_host =
        vgpu_operand_is_on_host(target) || (source && vgpu_operand_is_on_host(source));
    if (touches_host && (call->flags & VGPU_CALL_BLOCKING))
        return vgpu_wait_cuStreamSynchronize(call, stream);
    return CUDA_SUCCESS;
}
