/* Chooses a host and devices from a pool. It asks a few hosts at random, and more only while those
 * won't do. Any thread may call these. */
#ifndef VGPU_STUB_PLACEMENT_POLL_HOSTS_H
#define VGPU_STUB_PLACEMENT_POLL_HOSTS_H

#include "stub/placement/host_connection.h"
#include "stub/placement/match.h"

/* To look up names and ask hosts. It leaves a probe that waits for 10 s some time left. */
#define POLL_TIMEOUT (5 * VGPU_SECOND)

struct choice {
    struct host host;
    struct device_set devices;
    uint64_t hold; /* its id, or zero */
    uint32_t driver_version;
    bool has_room; /* false if it is full, draining or shunned, and no host is better */
};

enum hold_kind {
    HOLD_NONE,
    HOLD_LOAD,  /* it counts as a session when others choose */
    HOLD_PLACE, /* and against the host's limits */
};

struct poll_request {
    const struct vgpu_settings *settings; /* its host is the list to choose from */
    const struct requirements *requirements;
    SSL_CTX *context;
    int64_t deadline;
    const struct choice *former; /* or null. Its devices win if they turn up at a new address */
    const struct host *shunned;  /* these are taken only if no other will do */
    size_t shunned_count;
    enum hold_kind hold;
    bool any_will_do;
    bool may_wait;      /* a full host will do, if there is no other */
    bool is_query;      /* for no session, so a draining one will do too */
    bool heeds_signals; /* as vgpu_wait_poll does */
};

/* VGPU_DENIED if waiting is unlikely to help, and VGPU_CLOSED for a signal. */
VGPU_MUST_CHECK vgpu_status poll_hosts(const struct poll_request *request, struct choice *choice,
                                       struct vgpu_error *error);

#endif
