/* The undocumented table without which nvidia-smi does not start; see docs/nvml.md. All of it is
 * answered from the public API. Slot 0 is its size in bytes. */
#include <pthread.h>

#include "codec/base/log.h"
#include "proto/nvml_stub.h"
#include "stub/nvml/process.h"

enum {
    SLOT_COMPUTE_PROCESSES = 213,
    SLOT_GRAPHICS_PROCESSES = 214,
    SLOT_MPS_PROCESSES = 215,
    SLOT_COUNT = 256,
};

struct named_process {
    nvmlProcessDetail_v1_t detail;
    char name[4096];
};

static const uint8_t TABLE_ID[] = {0xc4, 0xfe, 0x3e, 0x6c, 0xc9, 0x8f, 0x6c, 0x4e,
                                   0xa3, 0x27, 0xee, 0x69, 0x6e, 0x12, 0xf7, 0xc4};

static uintptr_t table[SLOT_COUNT];

static int unserved(void)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    return vgpu_nvml_unserved("a function of nvidia-smi's private table", &said);
}

static nvmlReturn_t name_processes(struct vgpu_nvml_call *call, nvmlDevice_t device,
                                   unsigned *count, struct named_process *out)
{
    nvmlProcessInfo_t *list;
    VGPU_NVML_TRY(vgpu_nvml_list_processes(call, device, out, count, &list));
    for (unsigned i = 0; out && i < *count; i++) {
        out[i].detail = vgpu_nvml_detail(&list[i]);
        /* It may have ended since. */
        if (vgpu_wait_nvmlSystemGetProcessName(call, list[i].pid, out[i].name, sizeof out[i].name))
            out[i].name[0] = '\0';
    }
    return NVML_SUCCESS;
}

static nvmlReturn_t list_compute(nvmlDevice_t device, unsigned *count, struct named_process *out)
{
    struct vgpu_nvml_call call;
    nvmlReturn_t result = vgpu_nvml_call_init(&call, "nvidia-smi's list of processes", true);
    if (result == NVML_SUCCESS)
        result = name_processes(&call, device, count, out);
    return vgpu_nvml_call_fini(&call, result);
}

static nvmlReturn_t list_graphics(nvmlDevice_t device, unsigned *count)
{
    return nvmlDeviceGetGraphicsRunningProcesses_v3(device, count, NULL);
}

static nvmlReturn_t list_mps(nvmlDevice_t device, unsigned *count)
{
    return nvmlDeviceGetMPSComputeRunningProcesses_v3(device, count, NULL);
}

static void fill_table(void)
{
    table[0] = sizeof table;
    for (size_t i = 1; i < SLOT_COUNT; i++)
        table[i] = (uintptr_t)unserved;
    table[SLOT_COMPUTE_PROCESSES] = (uintptr_t)list_compute;
    table[SLOT_GRAPHICS_PROCESSES] = (uintptr_t)list_graphics;
    table[SLOT_MPS_PROCESSES] = (uintptr_t)list_mps;
}

VGPU_NVML_EXPORT nvmlReturn_t nvmlInternalGetExportTable(const void **out, const void *id);

nvmlReturn_t nvmlInternalGetExportTable(const void **out, const void *id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!out || !id)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (memcmp(id, TABLE_ID, sizeof TABLE_ID) != 0) {
        vgpu_log(VGPU_LOG_INFO, "nvmlInternalGetExportTable: that table is not served");
        return NVML_ERROR_INVALID_ARGUMENT;
    }
    pthread_once(&once, fill_table);
    *out = table;
    return NVML_SUCCESS;
}
