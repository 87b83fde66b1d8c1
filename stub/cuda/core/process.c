#include "stub/cuda/core/process.h"

struct vgpu_process vgpu_process;

struct vgpu_host *vgpu_host_by_default(void)
{
    for (int i = 0; i < vgpu_process.device_count; i++) {
        if (!vgpu_host_is_lost(vgpu_process.devices[i].host))
            return vgpu_process.devices[i].host;
    }
    return vgpu_process.hosts[0];
}
