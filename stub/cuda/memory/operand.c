#include "stub/cuda/memory/operand.h"

#include "codec/cuda/memcpy3d.h"
#include "proto/cuda_enums.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/hooks.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/access.h"
#include "stub/cuda/memory/flag_twin.h"
#include "stub/cuda/memory/graph_twin.h"
#include "stub/cuda/memory/late_read.h"

static uint64_t extent_of(const struct vgpu_operand *operand)
{
    uint64_t extent;
    vgpu_rows_extent(operand->rows.pitch, operand->rows.width, operand->rows.height, &extent);
    return extent && operand->depth ? extent + (operand->depth - 1) * operand->slice : 0;
}

static CUresult locate(struct vgpu_operand *operand, bool on_device)
{
    struct vgpu_rows *rows = &operand->rows;
    uint64_t extent = extent_of(operand);
    if ((extent && !rows->address) || (rows->height > 1 && rows->pitch < rows->width))
        return CUDA_ERROR_INVALID_VALUE;
    operand->bytes = (void *)(uintptr_t)rows->address;
    operand->place = extent ? vgpu_memory_locate(rows->address, on_device)
                            : (struct vgpu_place){.kind = VGPU_UNSEEN};
    if (!operand->context)
        operand->context = operand->place.context;
    /* A module's variables lie side by side in memory that only the driver knows the end of. */
    if (operand->place.span.size &&
        !vgpu_window_holds(operand->place.span, rows->address, extent)) {
        if (operand->place.kind != VGPU_VARIABLE)
            return CUDA_ERROR_INVALID_VALUE;
        operand->place = (struct vgpu_place){.kind = VGPU_UNSEEN, .host = operand->place.host};
    }
    if (operand->place.kind == VGPU_UNSEEN && !vgpu_has_several_hosts() &&
        vgpu_access_covers((struct vgpu_window){rows->address, extent}))
        operand->place.kind = VGPU_POOLED;
    if (operand->place.kind == VGPU_REGISTERED)
        rows->address = vgpu_place_alias(&operand->place, rows->address);
    return CUDA_SUCCESS;
}

CUresult vgpu_operand_init(struct vgpu_operand *operand, struct vgpu_rows rows, bool on_device)
{
    uint64_t extent;
    *operand = (struct vgpu_operand){.rows = rows, .depth = 1};
    return vgpu_rows_extent(rows.pitch, rows.width, rows.height, &extent)
               ? locate(operand, on_device)
               : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_operand_init_memcpy3d(struct vgpu_operand *operand, const vgpuMemcpy3d *copy3d,
                                    const vgpuMemcpy3dSide *side)
{
    *operand =
        (struct vgpu_operand){.place.kind = VGPU_UNSEEN, .context = vgpu_id_of(side->context)};
    if (!VGPU_IN_ENUM(CUmemorytype, side->type))
        return CUDA_ERROR_INVALID_VALUE;
    if (!vgpu_memcpy3d_is_linear(side)) {
        operand->place.host = vgpu_item_find(VGPU_ARRAY, vgpu_id_of(side->array))
                                  ? vgpu_host_of(vgpu_id_of(side->array))
                                  : NULL;
        return CUDA_SUCCESS;
    }
    struct vgpu_window span;
    if (!vgpu_memcpy3d_span(copy3d, side, &span) ||
        (copy3d->depth > 1 && side->height < copy3d->height))
        return CUDA_ERROR_INVALID_VALUE;
    operand->rows = (struct vgpu_rows){span.base, side->pitch, copy3d->width, copy3d->height};
    operand->depth = copy3d->depth;
    operand->slice = side->pitch * side->height;
    return locate(operand, side->type == CU_MEMORYTYPE_DEVICE);
}

CUresult vgpu_operand_keep(struct vgpu_call *call, struct vgpu_operand *operand)
{
    if (operand->place.kind == VGPU_PAGEABLE) {
        struct vgpu_place *backing = &operand->place;
        VGPU_CUDA_TRY(vgpu_graph_twin_find(
            call, (struct vgpu_window){operand->rows.address, extent_of(operand)}, backing));
        operand->rows.address = backing->span.base + (operand->rows.address - backing->alias);
    }
    if (vgpu_has_several_hosts())
        VGPU_CUDA_TRY(vgpu_hooks.localize(call, &operand->place));
    return operand->place.twin ? vgpu_twin_map(call, operand->rows.address) : CUDA_SUCCESS;
}

static struct vgpu_slices slices_of(const struct vgpu_operand *operand)
{
    return (struct vgpu_slices){operand->rows, operand->depth, operand->slice};
}

static bool has_graph_twin(const struct vgpu_operand *operand)
{
    return operand->place.kind == VGPU_PAGEABLE && vgpu_graph_twins_overlap((struct vgpu_window){
                                                       operand->rows.address, extent_of(operand)});
}

CUresult vgpu_operands_await_writers(struct vgpu_call *call, const struct vgpu_operand *target,
                                     const struct vgpu_operand *source, CUstream stream)
{
    if (source->place.twin)
        VGPU_CUDA_TRY(vgpu_late_read_add(call, source->place.twin, slices_of(source), stream));
    bool reads_late = source->place.kind == VGPU_PAGEABLE &&
                      ((call->flags & VGPU_CALL_BLOCKING) || extent_of(source) > VGPU_CHUNK_BYTES);
    bool may_change =
        reads_late && (vgpu_call_host(call)->pending_callbacks || has_graph_twin(source));
    return may_change || has_graph_twin(target) ? vgpu_stream_synchronize(call, stream)
                                                : CUDA_SUCCESS;
}

/* A context that does not exist is the driver's to refuse. */
static bool is_foreign(struct vgpu_call *call, const struct vgpu_operand *operand)
{
    struct vgpu_item *context;
    return operand->context &&
           vgpu_home_of(operand->context) != vgpu_home_of(call->thread->current) &&
           vgpu_context_find(call, vgpu_handle_for(operand->context), &context) == CUDA_SUCCESS;
}

/* A blocking copy between devices follows, and precedes, the work of both. */
static bool joins_contexts(struct vgpu_call *call, const struct vgpu_operand *target,
                           const struct vgpu_operand *source)
{
    return (call->flags & VGPU_CALL_BLOCKING) && source && !vgpu_operand_is_on_host(target) &&
           !vgpu_operand_is_on_host(source) &&
           (is_foreign(call, target) || is_foreign(call, source));
}

static CUresult synchronize_foreign(struct vgpu_call *call, const struct vgpu_operand *operand)
{
    if (!is_foreign(call, operand))
        return CUDA_SUCCESS;
    struct vgpu_call inner = vgpu_call_begin_aside(call, operand->context);
    CUresult result = vgpu_stream_synchronize(&inner, CU_STREAM_LEGACY);
    vgpu_call_end_aside(call, &inner);
    return result;
}

CUresult vgpu_operands_before(struct vgpu_call *call, const struct vgpu_operand *target,
                              const struct vgpu_operand *source, CUstream stream)
{
    if (joins_contexts(call, target, source)) {
        VGPU_CUDA_TRY(synchronize_foreign(call, target));
        VGPU_CUDA_TRY(synchronize_foreign(call, source));
    }
    /* The program names registered memory by its device pointer, so the host will too. */
    if (target->place.kind == VGPU_BACKING)
        VGPU_CUDA_TRY(vgpu_twin_map(call, target->rows.address));
    if (source && source->place.kind == VGPU_BACKING)
        VGPU_CUDA_TRY(vgpu_twin_map(call, source->rows.address));
    for (uint64_t z = 0; source && source->place.twin && z < source->depth; z++)
        VGPU_CUDA_TRY(
            vgpu_twin_before_read(call, source->place.twin, vgpu_slice_at(slices_of(source), z)));
    call->writes_flag = vgpu_place_may_be_flag(&target->place);
    call->is_download = target->place.kind == VGPU_PAGEABLE;
    CUresult result = CUDA_SUCCESS;
    for (uint64_t z = 0; target->place.twin && z < target->depth && !result; z++)
        result =
            vgpu_twin_before_write(call, target->place.twin, vgpu_slice_at(slices_of(target), z));
    if (result == CUDA_SUCCESS && !call->is_download)
        result = vgpu_twin_before_device_write(call, stream);
    return result && target->place.twin
               ? vgpu_twin_after_write(call, target->place.twin, stream, result)
               : result;
}

static bool program_can_touch(const struct vgpu_operand *operand)
{
    return operand &&
           (operand->place.kind == VGPU_PINNED || operand->place.is_shared || operand->place.twin);
}

CUresult vgpu_operands_after(struct vgpu_call *call, const struct vgpu_operand *target,
                             const struct vgpu_operand *source, CUstream stream, CUresult result)
{
    if (target->place.twin)
        result = vgpu_twin_after_write(call, target->place.twin, stream, result);
    VGPU_CUDA_TRY(result);
    if ((call->flags & VGPU_CALL_BLOCKING) &&
        (program_can_touch(target) || program_can_touch(source) ||
         joins_contexts(call, target, source)))
        return vgpu_wait_cuStreamSynchronize(call, stream);
    return CUDA_SUCCESS;
}
