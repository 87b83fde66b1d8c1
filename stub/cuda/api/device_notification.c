#include "stub/cuda/api/device_notification.h"

#include "proto/stub_bodies.h"
#include "stub/cuda/api/device.h"
#include "stub/cuda/core/object.h"

void vgpu_device_notifier_run(struct vgpu_host *host, uint64_t id, CUasyncNotificationInfo info)
{
    pthread_mutex_lock(&host->callbacks.notifying);
    const struct vgpu_item *item = vgpu_item_find(VGPU_DEVICE_NOTIFIER, id);
    if (item && item->notifier.function)
        item->notifier.function(&info, item->notifier.data, vgpu_handle_for(id));
    pthread_mutex_unlock(&host->callbacks.notifying);
}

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
    pthread_mutex_lock(&call->host->callbacks.notifying);
    item->notifier = (struct vgpu_device_notifier){callbackFunc, userData};
    pthread_mutex_unlock(&call->host->callbacks.notifying);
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
    pthread_mutex_lock(&call->host->callbacks.notifying);
    vgpu_item_destroy(vgpu_id_of(callback));
    pthread_mutex_unlock(&call->host->callbacks.notifying);
    return CUDA_SUCCESS;
}
