/* Fetches a host's topology, for the table in stub/environment/. */
#ifndef VGPU_CLI_TOPOLOGY_H
#define VGPU_CLI_TOPOLOGY_H

#include "stub/placement/host_connection.h"

/* The caller frees the text. Null if the host does not answer, which only the `info` log shows: the
 * program's own session will say why. Any thread may call it. */
char *topology_fetch(const struct vgpu_settings *settings, SSL_CTX *context,
                     const struct host *host, int64_t deadline);

/* The path of a file with the topology of the settings' one host, or null. The file is in memory,
 * and lasts as long as this process, through an exec. */
const char *topology_for_command(void);

#endif
