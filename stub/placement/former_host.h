/* Questions to the one host that was chosen. Any thread may call these. */
#ifndef VGPU_STUB_PLACEMENT_FORMER_HOST_H
#define VGPU_STUB_PLACEMENT_FORMER_HOST_H

#include "stub/placement/poll_hosts.h"

enum standing {
    STANDING_GONE, /* it is down, refuses the tenant, or lacks the devices */
    STANDING_DRAINING,
    STANDING_GOOD,
};

/* Asks only the host of `former`. */
enum standing poll_former_host(const struct poll_request *request);

/* For a choice that will not be used. If this fails, the hold only lasts its time. */
void poll_release(const struct poll_request *request, const struct choice *choice);

/* The text of NCCL_TOPO_FILE, which the caller frees. Null if the host does not answer, which only
 * the `info` log shows: the program's own session will say why. */
char *topology_fetch(const struct vgpu_settings *settings, SSL_CTX *context,
                     const struct host *host, int64_t deadline);

#endif
