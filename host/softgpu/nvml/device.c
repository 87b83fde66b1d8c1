#include <dlfcn.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "codec/base/uuid.h"
#include "host/softgpu/driver/identity.h"
#include "host/softgpu/driver/strict.h"
#include "host/softgpu/nvml/library.h"

struct nvmlDevice_st {
    char unused;
};

static struct nvmlDevice_st devices[SOFT_DEVICES_MAX];

/* Checks the handle, and that the query has somewhere to write. */
static nvmlReturn_t enter(nvmlDevice_t device, const void *out)
{
    struct soft_nvml_settings settings;
    SOFT_NVML_TRY(soft_nvml_enter(&settings));
    bool is_device = (uintptr_t)device - (uintptr_t)devices < settings.devices;
    return is_device && out ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

/* Zeros before nvmlInit. */
static struct soft_model model(void)
{
    struct soft_nvml_settings settings;
    soft_nvml_enter(&settings);
    return settings.model;
}

/* What only one of NVIDIA's GPUs can say. */
static nvmlReturn_t give_published(nvmlDevice_t device, unsigned *out, unsigned value)
{
    SOFT_NVML_TRY(enter(device, out));
    if (!model().setting)
        return NVML_ERROR_NOT_SUPPORTED;
    *out = value;
    return NVML_SUCCESS;
}

static int ordinal_of(nvmlDevice_t device)
{
    return (int)(device - devices);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *deviceCount)
{
    struct soft_nvml_settings settings;
    SOFT_NVML_TRY(soft_nvml_enter(&settings));
    if (!deviceCount)
        return NVML_ERROR_INVALID_ARGUMENT;
    *deviceCount = settings.devices;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device)
{
    nvmlDevice_t found = index < SOFT_DEVICES_MAX ? &devices[index] : NULL;
    SOFT_NVML_TRY(enter(found, device));
    *device = found;
    return NVML_SUCCESS;
}

static nvmlReturn_t find(bool (*matches)(nvmlDevice_t, const char *), const char *text,
                         nvmlDevice_t *device)
{
    unsigned count;
    SOFT_NVML_TRY(nvmlDeviceGetCount_v2(&count));
    if (!text || !device)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < count; i++) {
        if (matches(&devices[i], text))
            return nvmlDeviceGetHandleByIndex_v2(i, device);
    }
    return NVML_ERROR_NOT_FOUND;
}

static bool has_uuid(nvmlDevice_t device, const char *text)
{
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    return !nvmlDeviceGetUUID(device, uuid, sizeof uuid) && strcasecmp(uuid, text) == 0;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    return find(has_uuid, uuid, device);
}

/* The domain may have 4 or 8 digits, or be left out. */
static bool has_bus_id(nvmlDevice_t device, const char *text)
{
    char rest[16];
    size_t zeros = strspn(text, "0");
    if (zeros && text[zeros] == ':')
        text += zeros + 1;
    snprintf(rest, sizeof rest, "%02X:00.0", soft_pci_bus(ordinal_of(device)));
    return strcasecmp(rest, text) == 0;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *pciBusId, nvmlDevice_t *device)
{
    return find(has_bus_id, pciBusId, device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned int *index)
{
    SOFT_NVML_TRY(enter(device, index));
    *index = (unsigned)ordinal_of(device);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int length)
{
    SOFT_NVML_TRY(enter(device, name));
    return soft_nvml_copy_text(name, length, model().name);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length)
{
    SOFT_NVML_TRY(enter(device, uuid));
    CUuuid id = soft_uuid(ordinal_of(device));
    char text[VGPU_UUID_TEXT_BYTES];
    unsigned strictness;
    soft_strictness_parse(getenv("VGPU_SOFT_STRICT"), &strictness);
    vgpu_uuid_spell(text, strictness & SOFT_MIG ? "MIG" : "GPU", id.bytes);
    return soft_nvml_copy_text(uuid, length, text);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
    SOFT_NVML_TRY(enter(device, pci));
    uint8_t bus = (uint8_t)soft_pci_bus(ordinal_of(device));
    struct soft_model own = model();
    *pci = (nvmlPciInfo_t){.bus = bus, .pciDeviceId = soft_pci_id(&own)};
    snprintf(pci->busId, sizeof pci->busId, NVML_DEVICE_PCI_BUS_ID_FMT, 0, bus, 0);
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, NVML_DEVICE_PCI_BUS_ID_LEGACY_FMT, 0, bus,
             0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfoExt(nvmlDevice_t device, nvmlPciInfoExt_t *pci)
{
    nvmlPciInfo_t plain;
    SOFT_NVML_TRY(enter(device, pci));
    if (pci->version != nvmlPciInfoExt_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    SOFT_NVML_TRY(nvmlDeviceGetPciInfo_v3(device, &plain));
    *pci = (nvmlPciInfoExt_t){
        .version = nvmlPciInfoExt_v1, .bus = plain.bus, .pciDeviceId = plain.pciDeviceId};
    memcpy(pci->busId, plain.busId, sizeof pci->busId);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
    SOFT_NVML_TRY(enter(device, minor ? major : NULL));
    *major = (int)model().arch / 10;
    *minor = (int)model().arch % 10;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
    SOFT_NVML_TRY(enter(device, mode));
    *mode = NVML_COMPUTEMODE_DEFAULT;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t device, nvmlBrandType_t *type)
{
    SOFT_NVML_TRY(enter(device, type));
    *type = model().setting ? NVML_BRAND_NVIDIA : NVML_BRAND_UNKNOWN;
    return NVML_SUCCESS;
}

static nvmlDeviceArchitecture_t architecture_of(unsigned arch)
{
    if (arch >= 90)
        return arch == 90 ? NVML_DEVICE_ARCH_HOPPER : NVML_DEVICE_ARCH_BLACKWELL;
    if (arch >= 80)
        return arch == 89 ? NVML_DEVICE_ARCH_ADA : NVML_DEVICE_ARCH_AMPERE;
    return NVML_DEVICE_ARCH_TURING;
}

nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t device, nvmlDeviceArchitecture_t *arch)
{
    return give_published(device, arch, architecture_of(model().arch));
}

nvmlReturn_t nvmlDeviceGetNumGpuCores(nvmlDevice_t device, unsigned int *numCores)
{
    return give_published(device, numCores, model().multiprocessors * model().cores);
}

nvmlReturn_t nvmlDeviceGetMemoryBusWidth(nvmlDevice_t device, unsigned int *busWidth)
{
    return give_published(device, busWidth, model().bus_bits);
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t type,
                                       unsigned int *clock)
{
    SOFT_NVML_TRY(enter(device, type < NVML_CLOCK_COUNT ? clock : NULL));
    if (type == NVML_CLOCK_VIDEO)
        return NVML_ERROR_NOT_SUPPORTED;
    return give_published(device, clock,
                          type == NVML_CLOCK_MEM ? model().memory_clock_mhz : model().clock_mhz);
}

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t device1, nvmlDevice_t device2,
                                    nvmlGpuP2PCapsIndex_t p2pIndex, nvmlGpuP2PStatus_t *p2pStatus)
{
    SOFT_NVML_TRY(enter(device1, p2pStatus));
    SOFT_NVML_TRY(enter(device2, p2pIndex < NVML_P2P_CAPS_INDEX_UNKNOWN ? p2pStatus : NULL));
    if (p2pIndex == NVML_P2P_CAPS_INDEX_NVLINK)
        *p2pStatus = NVML_P2P_STATUS_NOT_SUPPORTED;
    else if (device1 == device2 || model().has_p2p)
        *p2pStatus = NVML_P2P_STATUS_OK;
    else
        *p2pStatus = NVML_P2P_STATUS_CHIPSET_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

/* The size is known. What other processes hold is not. */
/* The driver's answer, if this process has loaded it. */
static uint64_t ask_driver(const char *symbol, nvmlDevice_t device, uint64_t otherwise)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    uint64_t (*ask)(int) = driver ? dlsym(driver, symbol) : NULL;
    uint64_t answer = ask ? ask(ordinal_of(device)) : otherwise;
    if (driver)
        dlclose(driver);
    return answer;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
    SOFT_NVML_TRY(enter(device, memory));
    memory->total = model().memory_bytes;
    memory->free = ask_driver("soft_bytes_free", device, (uint64_t)NVML_VALUE_NOT_AVAILABLE);
    memory->used = memory->free <= memory->total ? memory->total - memory->free : memory->free;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
    nvmlMemory_t plain;
    SOFT_NVML_TRY(enter(device, memory));
    if (memory->version != nvmlMemory_v2)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    SOFT_NVML_TRY(nvmlDeviceGetMemoryInfo(device, &plain));
    *memory = (nvmlMemory_v2_t){nvmlMemory_v2, plain.total, 0, plain.free, plain.used};
    return NVML_SUCCESS;
}

/* Each process has software devices of its own, so only this one can be listed. */
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *infoCount,
                                                     nvmlProcessInfo_t *infos)
{
    SOFT_NVML_TRY(enter(device, infoCount));
    uint64_t held = ask_driver("soft_bytes_held", device, 0);
    bool has_room = *infoCount && infos;
    *infoCount = held > 0;
    if (held && !has_room)
        return NVML_ERROR_INSUFFICIENT_SIZE;
    if (held)
        *infos = (nvmlProcessInfo_t){(unsigned)getpid(), held, UINT32_MAX, UINT32_MAX};
    return NVML_SUCCESS;
}

/* Each field has a status of its own. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int valuesCount,
                                      nvmlFieldValue_t *values)
{
    SOFT_NVML_TRY(enter(device, values));
    for (int i = 0; i < valuesCount; i++)
        values[i].nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
    return NVML_SUCCESS;
}
