/* Functions of the program that hear of a device's events. They run on the callback thread. */
#ifndef VGPU_STUB_API_DEVICE_NOTIFICATION_H
#define VGPU_STUB_API_DEVICE_NOTIFICATION_H

#include "stub/cuda/core/thread.h"

struct vgpu_device_notifier {
    CUasyncCallback function;
    void *data;
};

/* Does nothing if it has been unregistered since the host asked. */
void vgpu_device_notifier_run(struct vgpu_host *host, uint64_t id, CUasyncNotificationInfo info);

#endif
