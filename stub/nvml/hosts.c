/* One list of devices from several hosts, and the queries that must ask more than one of them. */
#include "stub/nvml/hosts.h"

#include "codec/base/pci.h"
#include "codec/wire/objects.h"
#include "proto/nvml_stub.h"
#include "proto/session.h"
#include "stub/nvml/session.h"

/* Each host's first index, and then the count. They are fixed by nvmlInit, as CUDA's are by cuInit.
 */
static atomic_uint firsts[VGPU_HOST_MAX + 1];

nvmlReturn_t vgpu_nvml_count_devices(struct vgpu_nvml_call *call)
{
    unsigned hosts = vgpu_nvml_host_count(), total = 0;
    for (call->host = 0; hosts > 1 && call->host < hosts; call->host++) {
        unsigned count = 0;
        VGPU_NVML_TRY(vgpu_wait_nvmlDeviceGetCount_v2(call, &count));
        total = VGPU_MIN(total + VGPU_MIN(count, VGPU_DEVICE_MAX), VGPU_DEVICE_MAX);
        firsts[call->host + 1] = total;
    }
    return NVML_SUCCESS;
}

unsigned vgpu_nvml_host_of(unsigned index)
{
    unsigned host = 0;
    while (host + 1 < vgpu_nvml_host_count() && index >= firsts[host + 1])
        host++;
    return host;
}

unsigned vgpu_nvml_first_index(unsigned host)
{
    return firsts[host];
}

nvmlReturn_t vgpu_nvmlDeviceGetCount_v2(struct vgpu_nvml_call *call, unsigned int *deviceCount)
{
    if (vgpu_nvml_host_count() == 1 || !deviceCount)
        return vgpu_wait_nvmlDeviceGetCount_v2(call, deviceCount);
    *deviceCount = firsts[vgpu_nvml_host_count()];
    return NVML_SUCCESS;
}

nvmlReturn_t vgpu_nvmlDeviceGetHandleByIndex_v2(struct vgpu_nvml_call *call, unsigned int index,
                                                nvmlDevice_t *device)
{
    call->host = vgpu_nvml_host_of(index);
    return vgpu_wait_nvmlDeviceGetHandleByIndex_v2(call, index - firsts[call->host], device);
}

/* Moves on to the next host, if the last could not answer and there is one. */
static bool goes_on(struct vgpu_nvml_call *call, nvmlReturn_t *outcome, nvmlReturn_t result)
{
    bool is_open = result == NVML_ERROR_NOT_FOUND || result == NVML_ERROR_GPU_IS_LOST;
    if (!is_open || *outcome != NVML_ERROR_GPU_IS_LOST)
        *outcome = result;
    return is_open && ++call->host < vgpu_nvml_host_count();
}

#define ASK_EACH(question)                                                                         \
    nvmlReturn_t outcome = NVML_SUCCESS;                                                           \
    while (goes_on(call, &outcome, question))                                                      \
        continue;                                                                                  \
    return outcome

nvmlReturn_t vgpu_nvmlDeviceGetHandleByUUID(struct vgpu_nvml_call *call, const char *uuid,
                                            nvmlDevice_t *device)
{
    ASK_EACH(vgpu_wait_nvmlDeviceGetHandleByUUID(call, uuid, device));
}

nvmlReturn_t vgpu_nvmlDeviceGetHandleBySerial(struct vgpu_nvml_call *call, const char *serial,
                                              nvmlDevice_t *device)
{
    ASK_EACH(vgpu_wait_nvmlDeviceGetHandleBySerial(call, serial, device));
}

nvmlReturn_t vgpu_nvmlDeviceGetHandleByPciBusId_v2(struct vgpu_nvml_call *call,
                                                   const char *pciBusId, nvmlDevice_t *device)
{
    char on_host[VGPU_PCI_TEXT_BYTES];
    pciBusId = vgpu_pci_text_on_host(pciBusId, on_host);
    ASK_EACH(vgpu_wait_nvmlDeviceGetHandleByPciBusId_v2(call, pciBusId, device));
}

nvmlReturn_t vgpu_nvmlSystemGetProcessName(struct vgpu_nvml_call *call, unsigned int pid,
                                           char *name, unsigned int length)
{
    ASK_EACH(vgpu_wait_nvmlSystemGetProcessName(call, pid, name, length));
}

static bool are_apart(nvmlDevice_t one, nvmlDevice_t other)
{
    return vgpu_nvml_is_device(one) && vgpu_nvml_is_device(other) &&
           vgpu_nvml_host_of(vgpu_nvml_index_of(one)) !=
               vgpu_nvml_host_of(vgpu_nvml_index_of(other));
}

#define ANSWER(out, value) ((out) ? (*(out) = (value), NVML_SUCCESS) : NVML_ERROR_INVALID_ARGUMENT)

nvmlReturn_t vgpu_nvmlDeviceOnSameBoard(struct vgpu_nvml_call *call, nvmlDevice_t device1,
                                        nvmlDevice_t device2, int *onSameBoard)
{
    return are_apart(device1, device2)
               ? ANSWER(onSameBoard, 0)
               : vgpu_wait_nvmlDeviceOnSameBoard(call, device1, device2, onSameBoard);
}

nvmlReturn_t vgpu_nvmlDeviceGetP2PStatus(struct vgpu_nvml_call *call, nvmlDevice_t device1,
                                         nvmlDevice_t device2, nvmlGpuP2PCapsIndex_t p2pIndex,
                                         nvmlGpuP2PStatus_t *p2pStatus)
{
    return are_apart(device1, device2)
               ? ANSWER(p2pStatus, NVML_P2P_STATUS_NOT_SUPPORTED)
               : vgpu_wait_nvmlDeviceGetP2PStatus(call, device1, device2, p2pIndex, p2pStatus);
}

nvmlReturn_t vgpu_nvmlDeviceGetTopologyCommonAncestor(struct vgpu_nvml_call *call,
                                                      nvmlDevice_t device1, nvmlDevice_t device2,
                                                      nvmlGpuTopologyLevel_t *pathInfo)
{
    return are_apart(device1, device2)
               ? ANSWER(pathInfo, NVML_TOPOLOGY_SYSTEM)
               : vgpu_wait_nvmlDeviceGetTopologyCommonAncestor(call, device1, device2, pathInfo);
}
