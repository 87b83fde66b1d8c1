/* A device's events tell of every tenant's faults, so it supports none. Sets can be made all the
 * same, as for any GPU that has none, since nvidia-smi stops if they can't. They are all empty. */
#include <time.h>

#include "proto/nvml_stub.h"

static const uint64_t EMPTY_SET;

static nvmlReturn_t check_set(nvmlEventSet_t set)
{
    return set == (nvmlEventSet_t)&EMPTY_SET ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t vgpu_nvmlDeviceGetSupportedEventTypes(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                                   unsigned long long *eventTypes)
{
    (void)call;
    if (!vgpu_nvml_is_device(device) || !eventTypes)
        return NVML_ERROR_INVALID_ARGUMENT;
    *eventTypes = nvmlEventTypeNone;
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlEventSetCreate(struct vgpu_nvml_call *call, nvmlEventSet_t *set)
{
    (void)call;
    if (!set)
        return NVML_ERROR_INVALID_ARGUMENT;
    *set = (nvmlEventSet_t)&EMPTY_SET;
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlEventSetFree(struct vgpu_nvml_call *call, nvmlEventSet_t set)
{
    (void)call;
    return check_set(set);
}

/* `nvidia-smi --loop` takes its pace from this. A signal may cut the wait short, as nvml.h says. */
nvmlReturn_t vgpu_nvmlEventSetWait_v2(struct vgpu_nvml_call *call, nvmlEventSet_t set,
                                      nvmlEventData_t *data, unsigned int timeoutms)
{
    (void)call;
    VGPU_NVML_TRY(data ? check_set(set) : NVML_ERROR_INVALID_ARGUMENT);
    nanosleep(&(struct timespec){timeoutms / 1000, timeoutms % 1000 * 1000000L}, NULL);
    return NVML_ERROR_TIMEOUT;
}
