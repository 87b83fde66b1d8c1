/* The tenant's processes on a device, for the functions that give them in another form. */
#ifndef VGPU_NVML_PROCESS_H
#define VGPU_NVML_PROCESS_H

#include "stub/nvml/call.h"

/* `count` is the room that the caller has, and then how many there are. The list lasts as long as
 * the call. */
nvmlReturn_t vgpu_nvml_list_processes(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                      bool has_array, unsigned *count, nvmlProcessInfo_t **list);

static inline nvmlProcessDetail_v1_t vgpu_nvml_detail(const nvmlProcessInfo_t *info)
{
    return (nvmlProcessDetail_v1_t){info->pid, info->usedGpuMemory, info->gpuInstanceId,
                                    info->computeInstanceId, 0};
}

#endif
