#include "host/worker/topology.h"

#include <cpuid.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/file.h"
#include "codec/base/pci.h"
#include "host/worker/process/driver.h"
#include "host/worker/process/nvml_driver.h"
#include "host/worker/quota/meter.h"

static void find_processor(struct vgpu_topology *topology)
{
    unsigned signature, words[3], unused;
    __cpuid(0, unused, words[0], words[2], words[1]);
    memcpy(topology->vendor, words, sizeof words);
    __cpuid(1, signature, words[0], words[1], unused);
    vgpu__processor__init(&topology->processor);
    topology->processor.vendor = topology->vendor;
    topology->processor.family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    topology->processor.model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);
}

/* The number that starts the file, or -1. */
static double read_number(const char *folder, const char *name)
{
    char path[PATH_MAX], *end;
    struct vgpu_file file;
    if (vgpu_path_join(path, folder, name, NULL) != VGPU_OK ||
        vgpu_file_read(path, &file, NULL) != VGPU_OK)
        return -1;
    double number = strtod(file.bytes, &end);
    number = end == file.bytes ? -1 : number;
    vgpu_file_fini(&file);
    return number;
}

/* A link is as good as the lesser of its ends. */
static double read_link(const char *folder, const char *name)
{
    char port[PATH_MAX];
    vgpu_path_parent(port, folder);
    double own = read_number(folder, name), theirs = read_number(port, name);
    double least = theirs > 0 ? VGPU_MIN(own, theirs) : own;
    return VGPU_MAX(least, 0);
}

/* Above each device or switch is a port, and above that the next switch or the CPU. */
static void find_path(struct vgpu_device_place *place, vgpu_pci_address address)
{
    char name[VGPU_PCI_TEXT_BYTES], link[PATH_MAX], folder[PATH_MAX];
    vgpu_pci_spell(address, name);
    if (vgpu_path_join(link, VGPU_PCI_DEVICES, name, NULL) != VGPU_OK || !realpath(link, folder))
        memcpy(folder, "/", sizeof "/");
    place->message.numa_node = (int32_t)read_number(folder, "numa_node");
    size_t first = VGPU_PCI_PATH_MAX;
    do {
        Vgpu__PciLink *found = &place->links[--first];
        place->path[first] = found;
        vgpu__pci_link__init(found);
        found->address = address;
        found->megatransfers = (uint32_t)(1000 * read_link(folder, "max_link_speed"));
        found->lanes = (uint32_t)read_link(folder, "max_link_width");
        vgpu_path_parent(folder, folder);
        vgpu_path_parent(folder, folder);
    } while (first && vgpu_pci_parse(basename(folder), &address));
    place->message.path = &place->path[first];
    place->message.n_path = VGPU_PCI_PATH_MAX - first;
}

static void find_nvlinks(const Vgpu__WorkerReady *ready, const Vgpu__HostDevice *device)
{
    nvmlDevice_t handle;
    if (!device->place || vgpu_nvml.nvmlDeviceGetHandleByUUID(device->uuid, &handle))
        return;
    for (unsigned link = 0; link < VGPU_NVLINK_MAX; link++) {
        nvmlEnableState_t state;
        nvmlPciInfo_t pci = {0};
        vgpu_pci_address address;
        if (vgpu_nvml.nvmlDeviceGetNvLinkState(handle, link, &state) || !state ||
            vgpu_nvml.nvmlDeviceGetNvLinkRemotePciInfo_v2(handle, link, &pci) ||
            !vgpu_pci_parse(pci.busId, &address))
            continue;
        for (size_t i = 0; i < ready->n_devices; i++) {
            const Vgpu__DevicePlace *other = ready->devices[i]->place;
            if (other && other->path[other->n_path - 1]->address == address) {
                device->place->nvlinks[device->place->n_nvlinks++] = ready->devices[i]->ordinal;
                break;
            }
        }
    }
}

void vgpu_topology_find(struct vgpu_topology *topology, Vgpu__WorkerReady *ready)
{
    find_processor(topology);
    ready->processor = &topology->processor;
    for (size_t i = 0; i < ready->n_devices; i++) {
        struct vgpu_device_place *place = &topology->places[i];
        char text[VGPU_PCI_TEXT_BYTES] = "";
        vgpu_pci_address address;
        vgpu_driver.cuDeviceGetPCIBusId(text, sizeof text - 1, (CUdevice)i);
        if (!vgpu_pci_parse(text, &address))
            continue;
        vgpu__device_place__init(&place->message);
        place->message.nvlinks = place->nvlinks;
        find_path(place, address);
        ready->devices[i]->place = &place->message;
    }
    if (ready->n_devices < 2 || vgpu_meter_init(NULL) != VGPU_OK)
        return;
    for (size_t i = 0; i < ready->n_devices; i++)
        find_nvlinks(ready, ready->devices[i]);
}
