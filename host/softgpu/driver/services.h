/* What running kernels call. Each takes the driver's lock if it needs it, and its context is the
 * struct soft_owner of the kernel's. */
#ifndef VGPU_SOFTGPU_DRIVER_SERVICES_H
#define VGPU_SOFTGPU_DRIVER_SERVICES_H

#include "host/softgpu/engine/engine.h"

extern const struct soft_services SOFT_SERVICES;

#endif
