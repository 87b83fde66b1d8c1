/* The program's list of devices. cuInit builds it, and it never changes afterwards. */
#ifndef VGPU_STUB_API_DEVICE_H
#define VGPU_STUB_API_DEVICE_H

#include "stub/cuda/core/process.h"

/* Appends all of a host's devices. */
CUresult vgpu_devices_add(struct vgpu_host *host, const vgpuDevice *devices, unsigned count);

/* Keeps those that CUDA_VISIBLE_DEVICES names, in its order; all of them for null. */
CUresult vgpu_devices_select(const char *visible);

static inline CUresult vgpu_device_find(CUdevice ordinal, const struct vgpu_device **device)
{
    if (ordinal < 0 || ordinal >= vgpu_process.device_count)
        return CUDA_ERROR_INVALID_DEVICE;
    *device = &vgpu_process.devices[ordinal];
    return CUDA_SUCCESS;
}

#endif
