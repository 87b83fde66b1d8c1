/* Functions of the program that hear of a device's events. They run on the callback thread. */
#include "proto/stub_bodies.h"
#include "stub/cuda/api/device.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/memory/callback_queue.h"

CUresult vgpu_cuDeviceRegisterAsyncNotification(struct vgpu_call *call, CUdevice device,
                                                CUasyncCallback callbackFunc, void *userData,
                                                CUasyncCallbackHandle *callback)
{
    const struct vgpu_device *found;
    VGPU_CUDA_TRY(vgpu_device_find(device, &found));
    if (!callbackFunc || !callback)
        return CUDA_ERROR_INVALID_VALUE;
    if (call->thread->in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    call->host = found->host;
    struct vgpu_item *item =
        vgpu_callbacks_start(call->host) ? vgpu_item_create(call, VGPU_DEVICE_NOTIFIER, 0) : NULL;
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    vgpu_callbacks_set_notifier(call->host->callbacks, item,
                                (struct vgpu_device_notifier){callbackFunc, userData});
    return vgpu_item_created(
        item, callback, vgpu_wait_cuDeviceRegisterAsyncNotification(call, device, item->base.id));
}

/* Once this returns the function is not running, and never will. */
CUresult vgpu_cuDeviceUnregisterAsyncNotification(struct vgpu_call *call, CUdevice device,
                                                  CUasyncCallbackHandle callback)
{
    if (!vgpu_item_find(VGPU_DEVICE_NOTIFIER, vgpu_id_of(callback)))
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_wait_cuDeviceUnregisterAsyncNotification(call, device, callback));
    vgpu_callbacks_destroy_notifier(call->host->callbacks, vgpu_id_of(callback));
    return CUDA_SUCCESS;
}
