/* The library's own life, and what it says of the system. */
#include <stdlib.h>

#include "proto/nvml_stub.h"
#include "stub/client/driver_version.h"
#include "stub/nvml/hosts.h"
#include "stub/nvml/session.h"
#include "stub/placement/pool.h"

nvmlReturn_t vgpu_nvmlInit_v2(struct vgpu_nvml_call *call)
{
    VGPU_NVML_TRY(vgpu_nvml_acquire());
    nvmlReturn_t result = vgpu_nvml_count_devices(call);
    if (result != NVML_SUCCESS)
        vgpu_nvml_release();
    return result;
}

/* The flags say how to treat GPUs that are absent or detached, which a tenant's never are. */
nvmlReturn_t vgpu_nvmlInitWithFlags(struct vgpu_nvml_call *call, unsigned int flags)
{
    (void)flags;
    return vgpu_nvmlInit_v2(call);
}

nvmlReturn_t vgpu_nvmlShutdown(struct vgpu_nvml_call *call)
{
    (void)call;
    return vgpu_nvml_release();
}

static atomic_int cuda_version; /* zero until the hosts have told it */

static void ask_cuda_version(void)
{
    struct vgpu_settings *settings = calloc(1, sizeof *settings);
    struct vgpu_error error;
    int found;
    if (settings && vgpu_settings_load(settings, &error) == VGPU_OK &&
        pool_driver_version(settings, POOL_FOR_NVML, CUDA_VERSION, &found, &error) == VGPU_OK)
        cuda_version = found;
    free(settings);
}

/* What cuDriverGetVersion says on this machine. */
nvmlReturn_t vgpu_nvmlSystemGetCudaDriverVersion_v2(struct vgpu_nvml_call *call,
                                                    int *cudaDriverVersion)
{
    (void)call;
    if (!cudaDriverVersion)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (!cuda_version)
        ask_cuda_version();
    *cudaDriverVersion = cuda_version ? cuda_version : VGPU_ASSUMED_DRIVER_VERSION;
    return NVML_SUCCESS;
}

/* Neither enclosures nor the devices that the operator has set aside are a tenant's. */
nvmlReturn_t vgpu_nvmlUnitGetCount(struct vgpu_nvml_call *call, unsigned int *unitCount)
{
    (void)call;
    if (!unitCount)
        return NVML_ERROR_INVALID_ARGUMENT;
    *unitCount = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlGetExcludedDeviceCount(struct vgpu_nvml_call *call, unsigned int *deviceCount)
{
    return vgpu_nvmlUnitGetCount(call, deviceCount);
}
