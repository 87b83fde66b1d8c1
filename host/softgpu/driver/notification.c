/* Asynchronous notifications. The only kind says that the operating system has cut the device's
 * memory budget, which never happens here, so a callback is kept and never called. */
#include <stdlib.h>

#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/handle.h"

CUresult cuDeviceRegisterAsyncNotification(CUdevice device, CUasyncCallback callbackFunc,
                                           void *userData, CUasyncCallbackHandle *callback)
{
    SOFT_ENTER();
    (void)userData;
    SOFT_TRY(soft_check_device(device));
    SOFT_REQUIRE(callbackFunc && callback);
    CUdevice *watched = malloc(sizeof *watched);
    *callback = soft_handle_open(SOFT_NOTIFICATION, watched);
    if (!watched || !*callback) {
        free(watched);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *watched = device;
    return CUDA_SUCCESS;
}

CUresult cuDeviceUnregisterAsyncNotification(CUdevice device, CUasyncCallbackHandle callback)
{
    SOFT_ENTER();
    SOFT_TRY(soft_check_device(device));
    CUdevice *watched = soft_handle_find(SOFT_NOTIFICATION, callback);
    SOFT_REQUIRE(watched && *watched == device);
    soft_handle_close(SOFT_NOTIFICATION, callback);
    free(watched);
    return CUDA_SUCCESS;
}
