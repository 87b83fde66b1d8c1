/* Asks hosts what they could give the tenant, several at once. Any thread may call these. */
#ifndef VGPU_STUB_PLACEMENT_POLL_HOSTS_H
#define VGPU_STUB_PLACEMENT_POLL_HOSTS_H

#include "stub/placement/host_connection.h"
#include "stub/placement/match.h"

struct choice {
    struct host host;
    struct device_set devices;
    bool is_busy; /* it was full or draining */
};

struct poll_request {
    const struct vgpu_settings *settings; /* its host is the list to choose from */
    const struct requirements *requirements;
    SSL_CTX *context;
    int64_t deadline;
    bool any_will_do;
    bool may_wait;               /* a full host will do, if there is no other */
    bool is_query;               /* for no session, so a draining one will do too */
    const struct choice *former; /* or null. Its devices win if they turn up at a new address */
    const struct host *shunned;  /* or null. It is taken only if no other will do */
};

/* Chooses the best host, and its devices. VGPU_DENIED if waiting is unlikely to help. */
VGPU_MUST_CHECK vgpu_status poll_hosts(const struct poll_request *request, struct choice *choice,
                                       struct vgpu_error *error);

enum standing {
    STANDING_GONE, /* it is down, refuses the tenant, or lacks the devices */
    STANDING_DRAINING,
    STANDING_GOOD,
};

/* Asks only the host of `former`. */
enum standing poll_former_host(const struct poll_request *request);

#endif
