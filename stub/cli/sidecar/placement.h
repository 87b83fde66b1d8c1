/* Where the pod's sessions go, and whether one could start. The first session makes the choice, so
 * that it rests on the load at that time. It then holds until its host drains or is gone. Any
 * thread may call these, and none waits for another's network traffic. */
#ifndef VGPU_SIDECAR_PLACEMENT_H
#define VGPU_SIDECAR_PLACEMENT_H

#include "stub/cli/sidecar/identity.h"
#include "stub/placement/poll_hosts.h"

struct verdict {
    bool is_ready;
    struct vgpu_error why;
    int64_t reached; /* zero before the first */
};

struct placement {
    const struct sidecar_options *options;
    struct identity identity;

    pthread_mutex_t lock;
    struct choice choice;
    unsigned choices_made;
    bool has_served; /* the choice has had a session */
    unsigned askers; /* threads that are asking its host for one */
    struct verdict verdict;
};

/* It lasts until the process exits. */
void placement_init(struct placement *placement, const struct sidecar_options *options);

/* Gets a session for the Hello from the pod's host, and says which that is. After a failure
 * `connection` needs no `fini`, and VGPU_DENIED means that waiting is unlikely to help. */
VGPU_MUST_CHECK vgpu_status placement_open(struct placement *placement,
                                           const struct hello_request *hello_request,
                                           struct host_connection *connection, struct host *host,
                                           struct vgpu_error *error);

/* For a program that is queued. Always false once the pod has had a session. */
bool placement_has_room_elsewhere(struct placement *placement);

/* Asks the hosts, and logs a verdict that differs from the last. */
struct verdict placement_check(struct placement *placement);
struct verdict placement_last_verdict(struct placement *placement);

#endif
