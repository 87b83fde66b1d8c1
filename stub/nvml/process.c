#include "stub/nvml/process.h"

#include "proto/nvml_stub.h"

/* The values of nvmlProcessDetailList_t's `mode`, for which this nvml.h has no names. */
enum {
    MODE_COMPUTE,
    MODE_GRAPHICS,
    MODE_MPS,
    MODE_ALL,
};

nvmlReturn_t vgpu_nvml_list_processes(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                      bool has_array, unsigned *count, nvmlProcessInfo_t **list)
{
    if (!count || (*count && !has_array))
        return NVML_ERROR_INVALID_ARGUMENT;
    *list = vgpu_coder_alloc(&call->coder, *count, sizeof **list);
    if (!*list)
        return NVML_ERROR_INVALID_ARGUMENT;
    unsigned room = *count;
    VGPU_NVML_TRY(vgpu_wait_nvmlDeviceGetComputeRunningProcesses_v3(call, device, count, *list));
    return *count <= room ? NVML_SUCCESS : vgpu_nvml_bad_reply(call);
}

nvmlReturn_t vgpu_nvmlDeviceGetComputeRunningProcesses(struct vgpu_nvml_call *call,
                                                       nvmlDevice_t device, unsigned int *infoCount,
                                                       nvmlProcessInfo_v1_t *infos)
{
    nvmlProcessInfo_t *list;
    VGPU_NVML_TRY(vgpu_nvml_list_processes(call, device, infos, infoCount, &list));
    for (unsigned i = 0; infos && i < *infoCount; i++)
        infos[i] = (nvmlProcessInfo_v1_t){list[i].pid, list[i].usedGpuMemory};
    return NVML_SUCCESS;
}

/* A tenant's processes only compute: vgpu has no graphics, and no MPS. */
static nvmlReturn_t list_none(nvmlDevice_t device, unsigned *count)
{
    if (!vgpu_nvml_is_device(device) || !count)
        return NVML_ERROR_INVALID_ARGUMENT;
    *count = 0;
    return NVML_SUCCESS;
}

#define LISTS_NONE(name, type)                                                                     \
    nvmlReturn_t vgpu_##name(struct vgpu_nvml_call *call, nvmlDevice_t device,                     \
                             unsigned int *infoCount, __typeof__(type) *infos)                     \
    {                                                                                              \
        (void)call, (void)infos;                                                                   \
        return list_none(device, infoCount);                                                       \
    }

LISTS_NONE(nvmlDeviceGetGraphicsRunningProcesses, nvmlProcessInfo_v1_t)
LISTS_NONE(nvmlDeviceGetGraphicsRunningProcesses_v3, nvmlProcessInfo_t)
LISTS_NONE(nvmlDeviceGetMPSComputeRunningProcesses, nvmlProcessInfo_v1_t)
LISTS_NONE(nvmlDeviceGetMPSComputeRunningProcesses_v3, nvmlProcessInfo_t)

nvmlReturn_t vgpu_nvmlDeviceGetRunningProcessDetailList(struct vgpu_nvml_call *call,
                                                        nvmlDevice_t device,
                                                        nvmlProcessDetailList_t *plist)
{
    if (!plist || plist->version != nvmlProcessDetailList_v1 || plist->mode > MODE_ALL)
        return NVML_ERROR_INVALID_ARGUMENT;
    unsigned *count = &plist->numProcArrayEntries;
    if (plist->mode == MODE_GRAPHICS || plist->mode == MODE_MPS)
        return list_none(device, count);
    nvmlProcessInfo_t *list;
    VGPU_NVML_TRY(vgpu_nvml_list_processes(call, device, plist->procArray, count, &list));
    for (unsigned i = 0; plist->procArray && i < *count; i++)
        plist->procArray[i] = vgpu_nvml_detail(&list[i]);
    return NVML_SUCCESS;
}
