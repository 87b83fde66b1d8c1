#include "stub/cuda/core/context_state.h"

#include "stub/cuda/core/hooks.h"

CUresult vgpu_context_find(struct vgpu_call *call, CUcontext handle, struct vgpu_item **out)
{
    uint64_t id = handle ? vgpu_id_of(handle) : call->thread->current;
    *out = vgpu_item_find(VGPU_CONTEXT, id);
    if (*out && (*out)->context.is_active)
        return CUDA_SUCCESS;
    bool was_one = *out || (id && !handle);
    return was_one ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_ERROR_INVALID_CONTEXT;
}

/* Those after which, says cuda.h, all further work in the context fails in the same way. */
bool vgpu_context_is_fault(CUresult error)
{
    switch (error) {
    case CUDA_ERROR_CONTAINED:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_TENSOR_MEMORY_LEAK:
    case CUDA_ERROR_EXTERNAL_DEVICE:
        return true;
    default:
        return false;
    }
}

CUresult vgpu_context_note_error(struct vgpu_call *call, CUresult error)
{
    struct vgpu_item *current;
    CUresult state = vgpu_context_find(call, NULL, &current);
    /* This only makes later calls wait, so it is the driver that fails them, if it does. */
    if (state == CUDA_SUCCESS && vgpu_context_is_fault(error))
        current->context.fault = error;
    if (vgpu_context_is_fault(error) && call->host)
        call->host->must_ask = true; /* it has ended the work of the other contexts too */
    if (error == CUDA_ERROR_ILLEGAL_ADDRESS && call->host)
        vgpu_hooks.explain_illegal_address(call->host);
    /* The worker has forgotten a destroyed context, and so ran the call under none. */
    return error == CUDA_ERROR_INVALID_CONTEXT && !current ? state : error;
}
