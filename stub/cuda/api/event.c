/* Events. The stub picks their ids, so creating one takes no round trip. */
#include "proto/stub_bodies.h"
#include "stub/cuda/memory/callback_queue.h"

CUresult vgpu_cuEventCreate(struct vgpu_call *call, CUevent *phEvent, unsigned int Flags)
{
    if (!phEvent)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_item *item = vgpu_item_create(call, VGPU_EVENT, 0);
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    item->event.is_interprocess = Flags & CU_EVENT_INTERPROCESS;
    return vgpu_item_created(item, phEvent, vgpu_post_cuEventCreate(call, item->base.id, Flags));
}

/* Another process may learn from the event that a download into shared memory is complete. */
static CUresult before_record(struct vgpu_call *call, CUevent handle, CUstream stream)
{
    const struct vgpu_item *event = vgpu_item_find(VGPU_EVENT, vgpu_id_of(handle));
    return event && event->event.is_interprocess ? vgpu_callbacks_synchronize_twins(call, stream)
                                                 : CUDA_SUCCESS;
}

CUresult vgpu_cuEventRecord(struct vgpu_call *call, CUevent hEvent, CUstream hStream)
{
    VGPU_CUDA_TRY(before_record(call, hEvent, hStream));
    return vgpu_post_cuEventRecord(call, hEvent, hStream);
}

CUresult vgpu_cuEventRecordWithFlags(struct vgpu_call *call, CUevent hEvent, CUstream hStream,
                                     unsigned int flags)
{
    VGPU_CUDA_TRY(before_record(call, hEvent, hStream));
    return vgpu_post_cuEventRecordWithFlags(call, hEvent, hStream, flags);
}

CUresult vgpu_cuEventDestroy(struct vgpu_call *call, CUevent hEvent)
{
    return vgpu_item_destroyed(hEvent, vgpu_post_cuEventDestroy(call, hEvent));
}
