/* The software devices, which are all alike. */
#ifndef VGPU_SOFTGPU_DRIVER_DEVICE_H
#define VGPU_SOFTGPU_DRIVER_DEVICE_H

#include <cuda.h>
#include <stdint.h>

#include "host/softgpu/driver/settings.h"

enum {
    SOFT_SHARED_DEFAULT = 48 * 1024, /* what a block may use without opting in */
    SOFT_BLOCK_Z_MAX = 64,
    SOFT_GRID_X_MAX = INT32_MAX,
    SOFT_GRID_YZ_MAX = 65535,
    SOFT_PITCH_MAX = INT32_MAX,
    SOFT_PITCH_ALIGN = 512,
    SOFT_PRIORITY_GREATEST = -5,
};

CUresult soft_check_device(CUdevice device);

#endif
