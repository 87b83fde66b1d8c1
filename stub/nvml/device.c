/* Devices' handles, and the queries of a device that need more than generated code. */
#include "codec/base/pci.h"
#include "codec/base/uuid.h"
#include "proto/nvml_stub.h"
#include "proto/session.h"
#include "stub/nvml/hosts.h"

/* A handle points at the element that has its index, so it is the same in every session. */
static const uint64_t DEVICES[VGPU_DEVICE_MAX];

static uintptr_t offset_of(nvmlDevice_t device)
{
    return (uintptr_t)device - (uintptr_t)DEVICES;
}

bool vgpu_nvml_is_device(nvmlDevice_t device)
{
    return offset_of(device) < sizeof DEVICES && offset_of(device) % sizeof *DEVICES == 0;
}

unsigned vgpu_nvml_index_of(nvmlDevice_t device)
{
    return (unsigned)(offset_of(device) / sizeof *DEVICES);
}

uint32_t vgpu_pack_nvml_device(struct vgpu_coder *coder, nvmlDevice_t device)
{
    vgpu_coder_expect(coder, vgpu_nvml_is_device(device));
    unsigned index = vgpu_nvml_index_of(device), host = vgpu_nvml_host_of(index);
    VGPU_OWNER(coder, struct vgpu_nvml_call, coder)->host = host;
    return index - vgpu_nvml_first_index(host);
}

nvmlDevice_t vgpu_unpack_nvml_device(struct vgpu_coder *coder, uint32_t index)
{
    unsigned first = vgpu_nvml_first_index(VGPU_OWNER(coder, struct vgpu_nvml_call, coder)->host);
    return vgpu_coder_expect(coder, index < VGPU_DEVICE_MAX - first)
               ? (nvmlDevice_t)&DEVICES[first + index]
               : NULL;
}

static nvmlReturn_t answer(nvmlDevice_t device, unsigned *out, unsigned value)
{
    if (!vgpu_nvml_is_device(device) || !out)
        return NVML_ERROR_INVALID_ARGUMENT;
    *out = value;
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlDeviceGetIndex(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                     unsigned int *index)
{
    (void)call;
    return answer(device, index, vgpu_nvml_index_of(device));
}

nvmlReturn_t vgpu_nvmlDeviceIsMigDeviceHandle(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                              unsigned int *isMigDevice)
{
    (void)call;
    return answer(device, isMigDevice, false);
}

nvmlReturn_t vgpu_nvmlDeviceGetMaxMigDeviceCount(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                                 unsigned int *count)
{
    (void)call;
    return answer(device, count, 0);
}

nvmlReturn_t vgpu_nvmlDeviceGetHandleByUUIDV(struct vgpu_nvml_call *call, const nvmlUUID_t *uuid,
                                             nvmlDevice_t *device)
{
    char text[NVML_DEVICE_UUID_ASCII_LEN] = "";
    if (uuid && uuid->version != nvmlUUID_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (uuid && uuid->type == NVML_UUID_TYPE_ASCII)
        memcpy(text, uuid->value.str, sizeof text - 1);
    else if (uuid && uuid->type == NVML_UUID_TYPE_BINARY)
        vgpu_uuid_spell(text, "GPU", uuid->value.bytes);
    else
        return NVML_ERROR_INVALID_ARGUMENT;
    return vgpu_nvmlDeviceGetHandleByUUID(call, text, device);
}

nvmlReturn_t vgpu_nvmlDeviceGetMemoryInfo(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                          nvmlMemory_t *memory)
{
    nvmlMemory_v2_t newer = {.version = nvmlMemory_v2};
    if (!memory)
        return NVML_ERROR_INVALID_ARGUMENT;
    VGPU_NVML_TRY(vgpu_wait_nvmlDeviceGetMemoryInfo_v2(call, device, &newer));
    *memory = (nvmlMemory_t){newer.total, newer.free, newer.used + newer.reserved};
    return NVML_SUCCESS;
}

static nvmlReturn_t show_on_client(nvmlReturn_t result, nvmlPciInfo_t *pci)
{
    if (result != NVML_SUCCESS || !pci)
        return result;
    pci->domain = vgpu_pci_domain_on_client(pci->domain, (uint8_t)pci->bus, (uint8_t)pci->device);
    vgpu_pci_text_on_client(pci->busId, sizeof pci->busId);
    vgpu_pci_text_on_client(pci->busIdLegacy, sizeof pci->busIdLegacy);
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlDeviceGetPciInfo_v3(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                          nvmlPciInfo_t *pci)
{
    return show_on_client(vgpu_wait_nvmlDeviceGetPciInfo_v3(call, device, pci), pci);
}

nvmlReturn_t vgpu_nvmlDeviceGetNvLinkRemotePciInfo_v2(struct vgpu_nvml_call *call,
                                                      nvmlDevice_t device, unsigned int link,
                                                      nvmlPciInfo_t *pci)
{
    return show_on_client(vgpu_wait_nvmlDeviceGetNvLinkRemotePciInfo_v2(call, device, link, pci),
                          pci);
}

nvmlReturn_t vgpu_nvmlDeviceGetPciInfoExt(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                          nvmlPciInfoExt_t *pci)
{
    nvmlReturn_t result = vgpu_wait_nvmlDeviceGetPciInfoExt(call, device, pci);
    if (result != NVML_SUCCESS || !pci)
        return result;
    pci->domain = vgpu_pci_domain_on_client(pci->domain, (uint8_t)pci->bus, (uint8_t)pci->device);
    vgpu_pci_text_on_client(pci->busId, sizeof pci->busId);
    return NVML_SUCCESS;
}

/* Programs that use the older forms have a shorter struct, which lacks the long bus id. */
static nvmlReturn_t shorten(const nvmlPciInfo_t *whole, nvmlPciInfo_t *older)
{
    if (!older)
        return NVML_ERROR_INVALID_ARGUMENT;
    memcpy(older, whole, offsetof(nvmlPciInfo_t, busId));
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlDeviceGetPciInfo_v2(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                          nvmlPciInfo_t *pci)
{
    nvmlPciInfo_t whole = {0};
    VGPU_NVML_TRY(vgpu_nvmlDeviceGetPciInfo_v3(call, device, &whole));
    return shorten(&whole, pci);
}

nvmlReturn_t vgpu_nvmlDeviceGetNvLinkRemotePciInfo(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                                   unsigned int link, nvmlPciInfo_t *pci)
{
    nvmlPciInfo_t whole = {0};
    VGPU_NVML_TRY(vgpu_nvmlDeviceGetNvLinkRemotePciInfo_v2(call, device, link, &whole));
    return shorten(&whole, pci);
}

/* vgpu carries no fabric handles, so a device is on no fabric. That is a state and not an error:
 * PyTorch stops if the query fails. */
_Static_assert(NVML_GPU_FABRIC_STATE_NOT_SUPPORTED == 0, "all zero is no fabric");

nvmlReturn_t vgpu_nvmlDeviceGetGpuFabricInfo(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                             nvmlGpuFabricInfo_t *gpuFabricInfo)
{
    (void)call;
    if (!vgpu_nvml_is_device(device) || !gpuFabricInfo)
        return NVML_ERROR_INVALID_ARGUMENT;
    *gpuFabricInfo = (nvmlGpuFabricInfo_t){0};
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlDeviceGetGpuFabricInfo_v4(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                                nvmlGpuFabricInfo_v4_t *gpuFabricInfo)
{
    (void)call;
    if (!vgpu_nvml_is_device(device) || !gpuFabricInfo)
        return NVML_ERROR_INVALID_ARGUMENT;
    *gpuFabricInfo = (nvmlGpuFabricInfo_v4_t){0};
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlDeviceGetGpuFabricInfo_v5(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                                nvmlGpuFabricInfo_v5_t *gpuFabricInfo)
{
    (void)call;
    if (!vgpu_nvml_is_device(device) || !gpuFabricInfo)
        return NVML_ERROR_INVALID_ARGUMENT;
    *gpuFabricInfo = (nvmlGpuFabricInfo_v5_t){0};
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlDeviceGetGpuFabricInfoV(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                              nvmlGpuFabricInfoV_t *gpuFabricInfo)
{
    (void)call;
    if (!vgpu_nvml_is_device(device) || !gpuFabricInfo)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (gpuFabricInfo->version == nvmlGpuFabricInfo_v2)
        *(nvmlGpuFabricInfo_v2_t *)gpuFabricInfo =
            (nvmlGpuFabricInfo_v2_t){.version = nvmlGpuFabricInfo_v2};
    else if (gpuFabricInfo->version == nvmlGpuFabricInfo_v3)
        *gpuFabricInfo = (nvmlGpuFabricInfo_v3_t){.version = nvmlGpuFabricInfo_v3};
    else
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    return NVML_SUCCESS;
}

/* The caller has set only the ids, so the rest, with the union's selector, may be anything. */
nvmlReturn_t vgpu_nvmlDeviceGetFieldValues(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                           int valuesCount, nvmlFieldValue_t *values)
{
    size_t count = VGPU_LENGTH(valuesCount);
    nvmlFieldValue_t *asked = values ? vgpu_coder_alloc(&call->coder, count, sizeof *asked) : NULL;
    if (!asked)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (size_t i = 0; i < count; i++) {
        asked[i].fieldId = values[i].fieldId;
        asked[i].scopeId = values[i].scopeId;
    }
    VGPU_NVML_TRY(vgpu_wait_nvmlDeviceGetFieldValues(call, device, valuesCount, asked));
    memcpy(values, asked, count * sizeof *values);
    return NVML_SUCCESS;
}
