#include "stub/cuda/api/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "codec/base/log.h"
#include "codec/base/pci.h"
#include "proto/cuda.pb-c.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/visible.h"
#include "stub/cuda/core/object.h"

/* Reported as absent whatever the device has, so that programs take their other path. */
static const CUdevice_attribute ABSENT[] = {
    /* The device can't see the client's ordinary memory, or share a word with its CPU. */
    CU_DEVICE_ATTRIBUTE_INTEGRATED,
    CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS,
    CU_DEVICE_ATTRIBUTE_DIRECT_MANAGED_MEM_ACCESS_FROM_HOST,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
    CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
    CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
    CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_LOCALIZED_MEMORY_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_DMA_BUF_MMAP_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_ATOMIC_REDUCTION_SUPPORTED,
    /* Graphics interop can't cross to another machine. */
    CU_DEVICE_ATTRIBUTE_D3D12_CIG_STREAMS_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_VULKAN_CIG_STREAMS_SUPPORTED,
    /* Memory on the host would have to be the client's. */
    CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
    /* A token means nothing to another host. */
    CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_UNICAST_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_MULTICAST_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_COUNTED_OPS_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_UNICAST_ACCESS_ON_OWNER_DEVICE_SUPPORTED,
    CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_SUPPORTED_HANDLE_TYPES,
};

CUresult vgpu_devices_add(struct vgpu_host *host, const vgpuDevice *devices, unsigned count)
{
    for (unsigned i = 0; i < count && vgpu_process.device_count < VGPU_DEVICE_MAX; i++) {
        struct vgpu_device *device = &vgpu_process.devices[vgpu_process.device_count++];
        *device = (struct vgpu_device){.host = host, .ordinal = (int32_t)i, .facts = devices[i]};
        device->facts.name[sizeof device->facts.name - 1] = '\0';
        /* The worker reads managed memory while kernels run. */
        int *attributes = device->facts.attributes;
        if (!attributes[CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS])
            attributes[CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 0;
        attributes[CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID] =
            (int)vgpu_pci_domain_on_client((uint32_t)attributes[CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID],
                                           (uint8_t)attributes[CU_DEVICE_ATTRIBUTE_PCI_BUS_ID],
                                           (uint8_t)attributes[CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID]);
        for (size_t a = 0; a < VGPU_COUNT(ABSENT); a++)
            attributes[ABSENT[a]] = 0;
        attributes[CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES] &=
            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        /* Quotas are kept by device, so memory can't be placed in a part of one. */
        attributes[CU_DEVICE_ATTRIBUTE_LOCALITY_DOMAIN_COUNT] = 1;
        attributes[CU_DEVICE_ATTRIBUTE_LOCALITY_DOMAIN_MULTIPROCESSOR_COUNT] =
            attributes[CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT];
        if (host->session.channel.transport->descriptors < 0)
            attributes[CU_DEVICE_ATTRIBUTE_TIMELINE_SEMAPHORE_INTEROP_SUPPORTED] = 0;
    }
    return CUDA_SUCCESS;
}

static CUresult keep_only(const int *chosen, int count)
{
    struct vgpu_device *all = malloc(sizeof vgpu_process.devices);
    if (!all)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memcpy(all, vgpu_process.devices, (size_t)vgpu_process.device_count * sizeof *all);
    for (int i = 0; i < count; i++)
        vgpu_process.devices[i] = all[chosen[i]];
    vgpu_process.device_count = count;
    free(all);
    return CUDA_SUCCESS;
}

CUresult vgpu_devices_select(const char *visible)
{
    if (visible) {
        CUuuid uuids[VGPU_DEVICE_MAX];
        int chosen[VGPU_DEVICE_MAX], all = vgpu_process.device_count;
        for (int i = 0; i < all; i++)
            uuids[i] = vgpu_process.devices[i].facts.uuid;
        int count = vgpu_visible_parse(visible, uuids, all, chosen);
        /* An empty list, or -1, is the usual way to ask for no GPU, and so no mistake. */
        if (count <= 0)
            vgpu_log(*visible && *visible != '-' ? VGPU_LOG_WARN : VGPU_LOG_INFO,
                     "CUDA_VISIBLE_DEVICES=%s %s; the host has %d, numbered from 0", visible,
                     count ? "names a device twice" : "leaves no device", all);
        if (count < 0)
            return CUDA_ERROR_INVALID_DEVICE;
        VGPU_CUDA_TRY(keep_only(chosen, count));
    }
    for (CUdevice i = 0; i < vgpu_process.device_count; i++) {
        struct vgpu_device *device = &vgpu_process.devices[i];
        struct vgpu_item *primary =
            vgpu_objects_pick(&vgpu_items.table, device->host->index, VGPU_CONTEXT, 0, 0);
        if (!primary)
            return CUDA_ERROR_OUT_OF_MEMORY;
        primary->context.device = i;
        primary->context.is_primary = true;
        device->primary_context = primary->base.id;
    }
    return vgpu_process.device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult vgpu_cuDeviceGetCount(struct vgpu_call *call, int *count)
{
    (void)call;
    return VGPU_ANSWER(count, vgpu_process.device_count);
}

CUresult vgpu_cuDeviceGet(struct vgpu_call *call, CUdevice *device, int ordinal)
{
    (void)call;
    const struct vgpu_device *found;
    VGPU_CUDA_TRY(vgpu_device_find(ordinal, &found));
    return VGPU_ANSWER(device, ordinal);
}

CUresult vgpu_cuDeviceGetName(struct vgpu_call *call, char *name, int len, CUdevice dev)
{
    (void)call;
    const struct vgpu_device *device;
    VGPU_CUDA_TRY(vgpu_device_find(dev, &device));
    if (!name || len <= 0)
        return CUDA_ERROR_INVALID_VALUE;
    snprintf(name, (size_t)len, "%s", device->facts.name);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuDeviceGetUuid(struct vgpu_call *call, CUuuid *uuid, CUdevice dev)
{
    (void)call;
    const struct vgpu_device *device;
    VGPU_CUDA_TRY(vgpu_device_find(dev, &device));
    return VGPU_ANSWER(uuid, device->facts.uuid);
}

/* It is the tenant's quota, which can change. */
CUresult vgpu_cuDeviceTotalMem(struct vgpu_call *call, size_t *bytes, CUdevice dev)
{
    const struct vgpu_device *device;
    VGPU_CUDA_TRY(vgpu_device_find(dev, &device));
    if (bytes && !call->thread->in_callback)
        return vgpu_wait_cuDeviceTotalMem(call, bytes, dev);
    return VGPU_ANSWER(bytes, device->facts.memory);
}

CUresult vgpu_cuDeviceGetAttribute(struct vgpu_call *call, int *pi, CUdevice_attribute attrib,
                                   CUdevice dev)
{
    (void)call;
    const struct vgpu_device *device;
    VGPU_CUDA_TRY(vgpu_device_find(dev, &device));
    if ((unsigned)attrib >= VGPU_DEVICE_ATTRIBUTE_MAX || !device->facts.answered[attrib])
        return CUDA_ERROR_INVALID_VALUE;
    return VGPU_ANSWER(pi, device->facts.attributes[attrib]);
}

CUresult vgpu_cuDeviceComputeCapability(struct vgpu_call *call, int *major, int *minor,
                                        CUdevice dev)
{
    VGPU_CUDA_TRY(
        vgpu_cuDeviceGetAttribute(call, major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, dev));
    return vgpu_cuDeviceGetAttribute(call, minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                     dev);
}

CUresult vgpu_cuDeviceGetPCIBusId(struct vgpu_call *call, char *pciBusId, int len, CUdevice dev)
{
    VGPU_CUDA_TRY(vgpu_cached_cuDeviceGetPCIBusId(call, pciBusId, len, dev));
    if (pciBusId && len > 0)
        vgpu_pci_text_on_client(pciBusId, (size_t)len);
    return CUDA_SUCCESS;
}

/* Hosts may have devices at the same address, and then it is the first's. */
CUresult vgpu_cuDeviceGetByPCIBusId(struct vgpu_call *call, CUdevice *dev, const char *pciBusId)
{
    char on_host[VGPU_PCI_TEXT_BYTES];
    pciBusId = vgpu_pci_text_on_host(pciBusId, on_host);
    CUresult result = CUDA_ERROR_INVALID_DEVICE;
    for (unsigned i = 0; result == CUDA_ERROR_INVALID_DEVICE && i < vgpu_process.host_count; i++) {
        call->host = vgpu_process.hosts[i];
        result = vgpu_cached_cuDeviceGetByPCIBusId(call, dev, pciBusId);
    }
    return result;
}
