/* Fetches a host's topology, for the table in stub/environment/. */
#ifndef VGPU_CLI_TOPOLOGY_H
#define VGPU_CLI_TOPOLOGY_H

#include <stdbool.h>

/* The path of a file with the topology of the settings' one host, or null. The file is in memory,
 * and lasts as long as this process, through an exec. For a pool it lists no devices until the
 * command has a host. */
const char *topology_for_command(void);

/* Whether NCCL_TOPO_FILE names such a file. */
bool topology_is_set(void);

/* Drops that of an outer `vgpu run`, which may have another host. */
void topology_forget(void);

#endif
