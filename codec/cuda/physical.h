/* Which physical memory on the host vgpu serves. */
#ifndef VGPU_CUDA_PHYSICAL_H
#define VGPU_CUDA_PHYSICAL_H

#include <cuda.h>
#include <stdbool.h>

/* It lies on the GPU's machine, where the program's CPU can't reach it. That is of use only for
 * sharing with another process's GPU. */
static inline bool vgpu_is_shareable_on_host(const CUmemAllocationProp *properties)
{
    return properties->location.type == CU_MEM_LOCATION_TYPE_HOST_NUMA &&
           properties->type == CU_MEM_ALLOCATION_TYPE_PINNED &&
           properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

#endif
