/* Describes a host's devices to NCCL, in the XML of NCCL_TOPO_FILE. It would otherwise read the
 * client's /sys. */
#ifndef VGPU_ENVIRONMENT_NCCL_TOPOLOGY_H
#define VGPU_ENVIRONMENT_NCCL_TOPOLOGY_H

#include "proto/control.pb-c.h"

/* With no capacity, it lists no devices. The caller frees the text. Null if memory ran out. */
char *vgpu_nccl_topology(const Vgpu__Capacity *capacity);

#endif
