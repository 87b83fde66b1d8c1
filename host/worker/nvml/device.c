/* Keeps NVML to the tenant's devices, and numbers them from 0. */
#include "proto/nvml_worker.h"

static const struct vgpu_view *view_of(struct vgpu_coder *coder)
{
    return VGPU_OWNER(coder, struct vgpu_query, coder)->view;
}

const struct vgpu_view_device *vgpu_view_find(const struct vgpu_view *view, nvmlDevice_t handle)
{
    for (unsigned i = 0; i < view->device_count; i++) {
        if (view->devices[i].handle == handle)
            return &view->devices[i];
    }
    return NULL;
}

uint32_t vgpu_pack_nvml_device(struct vgpu_coder *coder, nvmlDevice_t device)
{
    const struct vgpu_view_device *found = vgpu_view_find(view_of(coder), device);
    return vgpu_coder_expect(coder, found) ? (uint32_t)(found - view_of(coder)->devices) : 0;
}

nvmlDevice_t vgpu_unpack_nvml_device(struct vgpu_coder *coder, uint32_t index)
{
    const struct vgpu_view *view = view_of(coder);
    return vgpu_coder_expect(coder, index < view->device_count) ? view->devices[index].handle
                                                                : NULL;
}

nvmlReturn_t vgpu_serve_nvmlDeviceGetCount_v2(struct vgpu_query *query, unsigned int *deviceCount)
{
    if (!deviceCount)
        return NVML_ERROR_INVALID_ARGUMENT;
    *deviceCount = query->view->device_count;
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_serve_nvmlDeviceGetHandleByIndex_v2(struct vgpu_query *query, unsigned int index,
                                                      nvmlDevice_t *device)
{
    if (!device || index >= query->view->device_count)
        return NVML_ERROR_INVALID_ARGUMENT;
    *device = query->view->devices[index].handle;
    return NVML_SUCCESS;
}

/* Another tenant's device, whatever its state, gets the answer of one that does not exist. */
static nvmlReturn_t look_up(struct vgpu_query *query,
                            nvmlReturn_t (*find)(const char *, nvmlDevice_t *), const char *key,
                            nvmlDevice_t *device)
{
    nvmlReturn_t result = key && device ? find(key, device) : NVML_ERROR_INVALID_ARGUMENT;
    if (result == NVML_ERROR_INVALID_ARGUMENT || result == NVML_ERROR_NOT_SUPPORTED)
        return result;
    return !result && vgpu_view_find(query->view, *device) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t vgpu_serve_nvmlDeviceGetHandleByPciBusId_v2(struct vgpu_query *query,
                                                         const char *pciBusId, nvmlDevice_t *device)
{
    return look_up(query, vgpu_nvml.nvmlDeviceGetHandleByPciBusId_v2, pciBusId, device);
}

nvmlReturn_t vgpu_serve_nvmlDeviceGetHandleBySerial(struct vgpu_query *query, const char *serial,
                                                    nvmlDevice_t *device)
{
    return look_up(query, vgpu_nvml.nvmlDeviceGetHandleBySerial, serial, device);
}

nvmlReturn_t vgpu_serve_nvmlDeviceGetHandleByUUID(struct vgpu_query *query, const char *uuid,
                                                  nvmlDevice_t *device)
{
    return look_up(query, vgpu_nvml.nvmlDeviceGetHandleByUUID, uuid, device);
}

/* A link to another tenant's device leads to an address of zeros. An error would not do: PyTorch
 * stops at one. */
nvmlReturn_t vgpu_serve_nvmlDeviceGetNvLinkRemotePciInfo_v2(struct vgpu_query *query,
                                                            nvmlDevice_t device, unsigned int link,
                                                            nvmlPciInfo_t *pci)
{
    if (!pci)
        return NVML_ERROR_INVALID_ARGUMENT;
    VGPU_NVML_TRY(vgpu_nvml.nvmlDeviceGetNvLinkRemotePciInfo_v2(device, link, pci));
    nvmlDevice_t remote;
    if (vgpu_nvml.nvmlDeviceGetHandleByPciBusId_v2(pci->busId, &remote) == NVML_SUCCESS &&
        !vgpu_view_find(query->view, remote))
        *pci = (nvmlPciInfo_t){.busIdLegacy = "0000:00:00.0", .busId = "00000000:00:00.0"};
    return NVML_SUCCESS;
}

/* Monitors take the newer form wherever the symbol exists, which in the stub it always does. */
nvmlReturn_t vgpu_serve_nvmlDeviceGetTemperatureV(struct vgpu_query *query, nvmlDevice_t device,
                                                  nvmlTemperature_t *temperature)
{
    (void)query;
    nvmlReturn_t result = vgpu_nvml.nvmlDeviceGetTemperatureV(device, temperature);
    if (result != NVML_ERROR_NOT_SUPPORTED || !temperature)
        return result;
    unsigned degrees;
    VGPU_NVML_TRY(vgpu_nvml.nvmlDeviceGetTemperature(device, temperature->sensorType, &degrees));
    temperature->temperature = (int)degrees;
    return NVML_SUCCESS;
}

/* The fields of this nvml.h are all about the hardware. Those of a newer driver might not be. */
nvmlReturn_t vgpu_serve_nvmlDeviceGetFieldValues(struct vgpu_query *query, nvmlDevice_t device,
                                                 int valuesCount, nvmlFieldValue_t *values)
{
    (void)query;
    if (!values || valuesCount < 0)
        return NVML_ERROR_INVALID_ARGUMENT;
    VGPU_NVML_TRY(vgpu_nvml.nvmlDeviceGetFieldValues(device, valuesCount, values));
    for (nvmlFieldValue_t *field = values; field < values + valuesCount; field++) {
        bool is_known = field->fieldId < NVML_FI_MAX && field->valueType < NVML_VALUE_TYPE_COUNT;
        if (field->nvmlReturn == NVML_SUCCESS && !is_known)
            field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        if (field->nvmlReturn != NVML_SUCCESS) {
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
            field->value.ullVal = 0;
        }
    }
    return NVML_SUCCESS;
}
