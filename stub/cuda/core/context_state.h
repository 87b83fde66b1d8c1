/* Whether a context is alive, and whether a kernel's fault has ended its work. */
#ifndef VGPU_STUB_CORE_CONTEXT_STATE_H
#define VGPU_STUB_CORE_CONTEXT_STATE_H

#include "stub/cuda/core/object.h"

/* Whether it exists, is active and has met no fault, so that work may be posted to it. */
static inline bool vgpu_context_is_sound(uint64_t id)
{
    const struct vgpu_item *item = vgpu_item_find(VGPU_CONTEXT, id);
    return item && item->context.is_active && item->context.fault == CUDA_SUCCESS;
}

/* Whether a call that prints what kernels wrote, as a free does, must go to the host for that. */
static inline bool vgpu_context_may_owe_output(uint64_t id)
{
    const struct vgpu_item *item = vgpu_item_find(VGPU_CONTEXT, id);
    return item && vgpu_completion_may_owe_output(&item->context.completion);
}

/* An active context, or the driver's error. Null names the thread's current one. */
CUresult vgpu_context_find(struct vgpu_call *call, CUcontext handle, struct vgpu_item **out);

/* Learns from an error that a reply carried, and returns it as the program should see it. */
CUresult vgpu_context_note_error(struct vgpu_call *call, CUresult error);

/* Whether it is a kernel's fault, which every later call returns. */
bool vgpu_context_is_fault(CUresult error);

#endif
