/* Notifications about a device, which reach the program as callbacks that no stream waits for. */
#include "host/worker/api/callback.h"
#include "proto/worker_bodies.h"

static void notify(CUasyncNotificationInfo *info, void *id, CUasyncCallbackHandle handle)
{
    (void)handle;
    vgpu_callback_notify(id, (CUresult)info->type, info->info.overBudget.bytesOverBudget);
}

CUresult vgpu_serve_cuDeviceRegisterAsyncNotification(struct vgpu_job *job, CUdevice device,
                                                      CUasyncCallbackHandle *callback)
{
    VGPU_CUDA_TRY(vgpu_callbacks_prepare(job->session));
    return VGPU_AWAY(job, vgpu_driver.cuDeviceRegisterAsyncNotification(
                              device, notify, (void *)(uintptr_t)job->new_id, callback));
}
