/* Virtual memory management. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_VIRTUAL_H
#define VGPU_SOFTGPU_DRIVER_VIRTUAL_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

bool soft_is_reserved(uint64_t address);

/* False if any physical memory is shared with another process. */
bool soft_physicals_are_private(void);

/* The descriptor of a tile pool of that device that has those bytes. It stays the pool's. */
CUresult soft_tile_pool_find(CUmemGenericAllocationHandle handle, CUdevice device, uint64_t offset,
                             uint64_t size, int *fd);

#endif
