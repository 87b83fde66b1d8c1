/* A UCX worker with one endpoint, and the ways to wait on it. UCX moves data only inside
 * ucp_worker_progress. A waiting thread calls that itself, and the progress thread calls it while
 * no other does. Unless a function says otherwise, its caller holds the lock, as UCX's callbacks
 * do. */
#ifndef VGPU_TRANSPORT_UCX_FABRIC_H
#define VGPU_TRANSPORT_UCX_FABRIC_H

#include <semaphore.h>
#include <ucp/api/ucp.h>

#include "codec/base/fair_lock.h"
#include "codec/transport/spin.h"
#include "codec/transport/ucx/plugin.h"

enum fabric_role {
    FABRIC_SENDER,
    FABRIC_RECEIVER,
    FABRIC_PROGRESS_THREAD,
    FABRIC_ROLE_COUNT
};

enum {
    FABRIC_TRANSFER_MAX = 4 /* part of the protocol */
};

/* Requests in progress, which are completed in the order in which they began. */
struct transfers {
    ucs_status_ptr_t requests[FABRIC_TRANSFER_MAX];
    unsigned begun, ended;
};

struct fabric {
    struct vgpu_transport base;
    struct vgpu_fair_lock lock;
    vgpu_status failure;                         /* after which UCX is not called again */
    void (*after_progress)(struct fabric *self); /* for what a callback may not do itself */

    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    ucs_status_t breakage; /* of the endpoint */
    int events;            /* UCX's */
    int64_t deadline;      /* of every wait, until the peer is known */
    bool has_adapter;
    bool must_be_left; /* the endpoint and its worker can't be closed; see fabric_connect */

    struct {
        struct vgpu_spin spin;
        int bell;
        bool is_asleep;
    } roles[FABRIC_ROLE_COUNT];
    unsigned progress_calls; /* by all threads but the progress thread */
    unsigned sender_progress_calls;
    bool has_progress_thread;
    sem_t progress_thread_is_done; /* it is detached, since most sessions are never destroyed */

    atomic_bool is_watched, is_nudged;
    sem_t nudges;
};

/* Without the lock. `fini` is due after a failed `init` too, and frees all but the liveness socket.
 */
VGPU_MUST_CHECK vgpu_status fabric_init(struct fabric *fabric, struct vgpu_ucx_opening *opening,
                                        ucp_am_recv_callback_t on_message,
                                        struct vgpu_error *error);
void fabric_fini(struct fabric *fabric);

/* Every wait has the deadline, until the caller says that the endpoint is connected. */
VGPU_MUST_CHECK vgpu_status fabric_connect(struct fabric *fabric, const void *address,
                                           int64_t deadline);
void fabric_note_connected(struct fabric *fabric);

/* Without the lock. */
VGPU_MUST_CHECK vgpu_status fabric_start_progress_thread(struct fabric *fabric);

/* Waits until `is_done`, which it asks first, or a failure. It releases the lock meanwhile. */
VGPU_MUST_CHECK vgpu_status fabric_await(struct fabric *fabric, enum fabric_role role,
                                         bool (*is_done)(void *argument), void *argument);

/* Waits for a UCX request. Whatever the outcome, UCX is then done with its buffers. */
VGPU_MUST_CHECK vgpu_status fabric_finish(struct fabric *fabric, enum fabric_role role,
                                          ucs_status_ptr_t request);

/* Adds a UCX request to `transfers` without waiting. There must be room for it. */
void fabric_launch(struct fabric *fabric, struct transfers *transfers, ucs_status_ptr_t request);

/* Waits for all but the latest `keep`. After a failure, none is left. */
vgpu_status fabric_drain(struct fabric *fabric, enum fabric_role role, struct transfers *transfers,
                         unsigned keep);

/* Not from a callback. It hangs up, wakes all who wait, and returns the first failure. */
vgpu_status fabric_fail(struct fabric *fabric, vgpu_status why);

/* For a thread that leaves a request unfinished, since an event armed earlier may not cover it. */
void fabric_rouse_progress_thread(struct fabric *fabric);

/* With or without the lock. */
void fabric_nudge(struct fabric *fabric);

#endif
