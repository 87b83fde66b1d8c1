/* Finds, for the probe, how the host's devices are connected. Clients need that for collectives,
 * and their own /sys describes another machine. */
#ifndef VGPU_WORKER_TOPOLOGY_H
#define VGPU_WORKER_TOPOLOGY_H

#include "codec/wire/frame.h"
#include "proto/control.pb-c.h"

enum {
    VGPU_PCI_PATH_MAX = 5,
    VGPU_NVLINK_MAX = 36,
};

/* Storage for the messages. */
struct vgpu_topology {
    Vgpu__Processor processor;
    char vendor[13];
    struct vgpu_device_place {
        Vgpu__DevicePlace message;
        Vgpu__PciLink links[VGPU_PCI_PATH_MAX], *path[VGPU_PCI_PATH_MAX];
        uint32_t nvlinks[VGPU_NVLINK_MAX];
    } places[VGPU_HOST_DEVICE_MAX];
};

/* Sets the processor, and the place of each device that `ready` lists. What is unknown is left out.
 */
void vgpu_topology_find(struct vgpu_topology *topology, Vgpu__WorkerReady *ready);

#endif
