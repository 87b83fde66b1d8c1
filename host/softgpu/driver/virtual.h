/* Virtual memory management. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_VIRTUAL_H
#define VGPU_SOFTGPU_DRIVER_VIRTUAL_H

#include <stdbool.h>
#include <stdint.h>

bool soft_is_reserved(uint64_t address);

#endif
