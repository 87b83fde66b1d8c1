/* Allocations shared with other processes. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_IPC_H
#define VGPU_SOFTGPU_DRIVER_IPC_H

#include <cuda.h>
#include <stdint.h>

/* Moves the bytes of an allocation that no work is using into a file that can be shared. */
CUresult soft_make_shareable(uint64_t base);

void soft_imports_forget(uint64_t context_id);

#endif
