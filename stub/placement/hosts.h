/* The hosts that a list such as VGPU_HOST stands for: each address of each name in it. Any thread
 * may call these. */
#ifndef VGPU_STUB_PLACEMENT_HOSTS_H
#define VGPU_STUB_PLACEMENT_HOSTS_H

#include "stub/placement/host_connection.h"

struct hosts {
    struct host *each; /* first those that are reached by a Unix socket, and so are local */
    size_t count, local_count, capacity;
    struct vgpu_error fault; /* of a name that could not be looked up, or empty */
};

/* Checks the form of the list, and touches no network. */
VGPU_MUST_CHECK vgpu_status hosts_check(const char *list, struct vgpu_error *error);

void hosts_init(struct hosts *hosts, const char *list, int64_t deadline);
void hosts_fini(struct hosts *hosts);

#endif
