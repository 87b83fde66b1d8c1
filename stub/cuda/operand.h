/* The memory that a copy or a set reads or writes, and what must be said to the host around the
 * call itself for that memory to be in stream order. */
#ifndef VGPU_STUB_OPERAND_H
#define VGPU_STUB_OPERAND_H

#include "stub/cuda/memory.h"

struct vgpu_operand {
    struct vgpu_rows rows;
    struct vgpu_place place;
};

/* Refuses rows that run past the end of a known allocation. See vgpu_memory_locate. */
CUresult vgpu_operand_init(struct vgpu_operand *operand, struct vgpu_rows rows, bool on_device);

static inline bool vgpu_operand_is_on_host(const struct vgpu_operand *operand)
{
    return operand->place.kind == VGPU_PAGEABLE || operand->place.kind == VGPU_PINNED;
}

/* Before the message that does the work; `source` is null for a set. Neither is pageable. */
CUresult vgpu_operands_before(struct vgpu_call *call, const struct vgpu_operand *target,
                              const struct vgpu_operand *source);

/* After it, with its result. The blocking forms wait here if either is in host memory. */
CUresult vgpu_operands_after(struct vgpu_call *call, const struct vgpu_operand *target,
                             const struct vgpu_operand *source, CUstream stream, CUresult result);

#endif
