/* Events. The stub picks their ids, so creating one takes no round trip. */
#include "proto/stub_bodies.h"
#include "stub/cuda/core/object.h"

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

CUresult vgpu_cuEventDestroy(struct vgpu_call *call, CUevent hEvent)
{
    return vgpu_item_destroyed(hEvent, vgpu_post_cuEventDestroy(call, hEvent));
}
