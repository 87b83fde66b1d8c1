#include "host/worker/process/tenancy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "host/common/worker_ipc.h"

vgpu_status vgpu_tenancy_prepare(const Vgpu__WorkerStart *start, struct vgpu_error *error)
{
    if (start->n_devices > VGPU_HOST_DEVICE_MAX)
        return vgpu_fail(error, VGPU_PROTOCOL, "the daemon named too many devices");
    char list[VGPU_HOST_DEVICE_MAX * VGPU_UUID_TEXT_BYTES] = "";
    for (size_t i = 0; i < start->n_devices; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", i ? "," : "",
                 start->devices[i]->uuid);
    /* By the descriptor, since this worker's user may be unable to reach the folder by its path. */
    char cache[64];
    snprintf(cache, sizeof cache, "/proc/self/fd/%d/jit", VGPU_CACHE_FD);
    if ((start->hides_devices && setenv("CUDA_VISIBLE_DEVICES", list, 1) != 0) ||
        (start->image_cache_size ? setenv("CUDA_CACHE_PATH", cache, 1)
                                 : setenv("CUDA_CACHE_DISABLE", "1", 1)) != 0)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    return VGPU_OK;
}

vgpu_status vgpu_tenancy_init(struct vgpu_tenancy *tenancy, const Vgpu__WorkerStart *start,
                              struct vgpu_error *error)
{
    *tenancy = (struct vgpu_tenancy){.zero_memory = start->zero_memory,
                                     .no_shared_pages = start->no_shared_pages,
                                     .no_managed_memory = start->no_managed_memory,
                                     .no_meter = start->no_meter,
                                     .samples_time = start->samples_time};
    snprintf(tenancy->name, sizeof tenancy->name, "%s", start->tenant);
    if (!start->n_devices)
        return VGPU_OK;
    tenancy->account = vgpu_account_map(VGPU_ACCOUNT_FD);
    if (!tenancy->account || start->seat >= VGPU_SEAT_MAX ||
        start->n_devices > VGPU_HOST_DEVICE_MAX)
        return vgpu_fail(error, VGPU_SYSTEM, "the worker cannot open its tenant's account");
    tenancy->seat = start->monitor ? NULL : &tenancy->account->seats[start->seat];
    if (tenancy->seat)
        tenancy->seat->worker_pid = (uint32_t)getpid();
    tenancy->device_count = start->n_devices;
    for (size_t i = 0; i < start->n_devices; i++) {
        tenancy->devices[i].ordinal = start->devices[i]->ordinal % VGPU_HOST_DEVICE_MAX;
        tenancy->devices[i].size = start->devices[i]->memory;
        snprintf(tenancy->devices[i].uuid, VGPU_UUID_TEXT_BYTES, "%s", start->devices[i]->uuid);
    }
    return VGPU_OK;
}
