/* How much of each device's memory is in use. With VGPU_SOFT_MEMORY, the processes that share a
 * board share that memory; otherwise each has all of it. Any thread may call these. */
#ifndef VGPU_SOFTGPU_DRIVER_CAPACITY_H
#define VGPU_SOFTGPU_DRIVER_CAPACITY_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

uint64_t soft_device_bytes_free(CUdevice device);

/* False if the device hasn't that much free. */
bool soft_device_charge(CUdevice device, uint64_t bytes);
void soft_device_refund(CUdevice device, uint64_t bytes);

/* For a checkpoint: the process's memory is on no device from the first until the second, which is
 * false, and takes nothing, if a device no longer has the room. */
void soft_devices_vacate(void);
bool soft_devices_reoccupy(void);

#endif
