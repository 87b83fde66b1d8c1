/* The queries that a worker does not pass on as they are. generate.py writes the rest. */
#include "tests/nvml/stand_in/stand_in.h"

#include <stdio.h>
#include <unistd.h>

#include "codec/base/uuid.h"
#include "host/softgpu/driver/identity.h"

static struct nvmlDevice_st devices[STAND_IN_DEVICES] = {{2}, {1}, {0}};

nvmlReturn_t nvmlInit_v2(void)
{
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result)
{
    return result ? "failure" : "success";
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device)
{
    *device = &devices[index];
    return NVML_SUCCESS;
}

static void spell_uuid(unsigned number, char *text)
{
    CUuuid uuid = soft_uuid((int)number);
    vgpu_uuid_spell(text, "GPU", uuid.bytes);
}

static void spell_bus_id(unsigned number, char *text)
{
    sprintf(text, NVML_DEVICE_PCI_BUS_ID_FMT, 0, soft_pci_bus((int)number), 0);
}

static void spell_serial(unsigned number, char *text)
{
    sprintf(text, "serial %u", number);
}

static nvmlReturn_t find(void (*spell)(unsigned, char *), const char *key, nvmlDevice_t *device)
{
    for (unsigned i = 0; i < STAND_IN_DEVICES; i++) {
        char text[NVML_DEVICE_UUID_ASCII_LEN];
        spell(devices[i].number, text);
        if (strcmp(text, key) == 0)
            return nvmlDeviceGetHandleByIndex_v2(i, device);
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    return find(spell_uuid, uuid, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *pciBusId, nvmlDevice_t *device)
{
    return find(spell_bus_id, pciBusId, device);
}

nvmlReturn_t nvmlDeviceGetHandleBySerial(const char *serial, nvmlDevice_t *device)
{
    return find(spell_serial, serial, device);
}

/* Link N leads to device N. */
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned int link,
                                                 nvmlPciInfo_t *pci)
{
    (void)device;
    *pci = (nvmlPciInfo_t){.bus = (unsigned)soft_pci_bus((int)link)};
    spell_bus_id(link, pci->busId);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    (void)device;
    *memory = (nvmlMemory_v2_t){nvmlMemory_v2, 1000, 100, 200, 700};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *infoCount,
                                                     nvmlProcessInfo_t *infos)
{
    (void)device, (void)infos;
    *infoCount = 7;
    return NVML_ERROR_INSUFFICIENT_SIZE;
}

/* One sample is of a process that is no tenant's. The test names the other's pid as the time. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device,
                                             nvmlProcessUtilizationSample_t *utilization,
                                             unsigned int *processSamplesCount,
                                             unsigned long long lastSeenTimeStamp)
{
    (void)device;
    utilization[0] = (nvmlProcessUtilizationSample_t){.pid = (unsigned)getppid(), .smUtil = 60};
    utilization[1] =
        (nvmlProcessUtilizationSample_t){.pid = (unsigned)lastSeenTimeStamp, .smUtil = 30};
    *processSamplesCount = 2;
    return NVML_SUCCESS;
}

/* nvml.h leaves the type and value of a field that fails undefined. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int valuesCount,
                                      nvmlFieldValue_t *values)
{
    for (nvmlFieldValue_t *field = values; field < values + valuesCount; field++) {
        bool fails = field->fieldId == FIELD_THAT_FAILS;
        field->nvmlReturn = fails ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
        field->valueType = fails ? 99 : field->scopeId;
        field->timestamp = device->number;
        field->value.sllVal = -2;
    }
    return NVML_SUCCESS;
}
