/* Host functions, streams' callbacks, and the destructors of user objects. */
#include "proto/cuda_enums.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/callback_queue.h"

CUresult vgpu_cuLaunchHostFunc(struct vgpu_call *call, CUstream hStream, CUhostFn fn,
                               void *userData)
{
    if (!fn)
        return CUDA_ERROR_INVALID_VALUE;
    bool repeats = vgpu_stream_is_capturing(call, hStream);
    struct vgpu_callback callback = {
        .plain = fn, .data = userData, .repeats = repeats, .is_pending = !repeats};
    uint64_t id;
    VGPU_CUDA_TRY(vgpu_callback_add(call, callback, &id));
    return vgpu_callback_sent(
        call, id, vgpu_post_cuLaunchHostFunc(call, hStream, id, vgpu_callback_pace(call)));
}

/* The mode only says how a thread waits for the stream, and here that thread waits for a message.
 */
CUresult vgpu_cuLaunchHostFunc_v2(struct vgpu_call *call, CUstream hStream, CUhostFn fn,
                                  void *userData, unsigned int syncMode)
{
    if (!VGPU_IN_ENUM(CUhostTaskSyncMode, syncMode))
        return CUDA_ERROR_INVALID_VALUE;
    return vgpu_cuLaunchHostFunc(call, hStream, fn, userData);
}

CUresult vgpu_cuStreamAddCallback(struct vgpu_call *call, CUstream hStream,
                                  CUstreamCallback callback, void *userData, unsigned int flags)
{
    if (!callback)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_callback once = {
        .with_status = callback, .data = userData, .stream = hStream, .is_pending = true};
    uint64_t id;
    VGPU_CUDA_TRY(vgpu_callback_add(call, once, &id));
    VGPU_CUDA_TRY(vgpu_callback_sent(
        call, id,
        vgpu_post_cuStreamAddCallback(call, hStream, flags, id, vgpu_callback_pace(call))));
    vgpu_callback_mark_owed(call->host->callbacks, id);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuUserObjectCreate(struct vgpu_call *call, CUuserObject *object_out, void *ptr,
                                 CUhostFn destroy, unsigned int initialRefcount, unsigned int flags)
{
    if (!object_out || !destroy)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t id;
    VGPU_CUDA_TRY(
        vgpu_callback_add(call, (struct vgpu_callback){.plain = destroy, .data = ptr}, &id));
    return vgpu_callback_sent(
        call, id, vgpu_wait_cuUserObjectCreate(call, object_out, initialRefcount, flags, id));
}
