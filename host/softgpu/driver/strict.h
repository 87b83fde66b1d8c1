/* Ways in which NVIDIA's driver, or the system under it, may be stricter than this device is by
 * default. VGPU_SOFT_STRICT turns them on; docs/software-device.md describes each. Their CUDA
 * driver and their NVML share this. */
#ifndef VGPU_SOFTGPU_DRIVER_STRICT_H
#define VGPU_SOFTGPU_DRIVER_STRICT_H

#include <stdbool.h>

enum soft_strictness {
    SOFT_QUEUES = 1 << 0,
    SOFT_WAITS = 1 << 1,
    SOFT_LOCKS = 1 << 2,
    SOFT_PACKING = 1 << 3,
    SOFT_ADDRESSES = 1 << 4,
    SOFT_HOLES = 1 << 5,
    SOFT_MIG = 1 << 6,
    SOFT_RESIDENCY = 1 << 7,
};

#define SOFT_STRICT_REMEDY                                                                         \
    "all, or any of queues, waits, locks, packing, addresses, holes, mig and residency, with "     \
    "commas between"

/* Null is none. This is pure. */
bool soft_strictness_parse(const char *list, unsigned *strictness);

/* For SOFT_HOLES: from now on, fallocate takes no mode on any of the process's threads. */
bool soft_forbid_holes(void);

#endif
