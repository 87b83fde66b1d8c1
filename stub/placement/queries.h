/* Queries to several hosts at once, with no threads, so that those that are slow can be dropped.
 * One thread at a time may use them. */
#ifndef VGPU_STUB_PLACEMENT_QUERIES_H
#define VGPU_STUB_PLACEMENT_QUERIES_H

#include "stub/placement/host_connection.h"

enum {
    QUERY_MAX = 32
};

struct queries {
    const struct vgpu_settings *settings; /* for messages */
    SSL_CTX *context;
    int64_t deadline;   /* each query fails then, or after HOST_TIMEOUT */
    bool heeds_signals; /* as vgpu_wait_poll does */

    /* The rest starts as zeros. */
    size_t count; /* of those that have not been taken */
    struct host_query *each[QUERY_MAX], *taken;
    const struct host *hosts[QUERY_MAX];
};

/* It lasts until the next call. */
struct answer {
    const struct host *host;
    const struct host_connection *connection;
    const Vgpu__Capacity *capacity; /* null after a failure */
    const struct vgpu_error *error;
    vgpu_status status;
};

/* There must be fewer than QUERY_MAX. `host` and `hold`, which may be null, are borrowed. */
VGPU_MUST_CHECK vgpu_status queries_add(struct queries *queries, const struct host *host,
                                        Vgpu__HoldRequest *hold);

/* Gives a query that has ended, well or not. VGPU_TIMEOUT if none has by `until`, or there is none;
 * and VGPU_DENIED for a signal. */
VGPU_MUST_CHECK vgpu_status queries_take(struct queries *queries, int64_t until,
                                         struct answer *answer);

/* Closes and frees them all. More may be added afterwards. */
void queries_drop(struct queries *queries);

#endif
