/* A UCX worker with one endpoint, and the ways to wait on it. UCX moves nothing unless it is
 * called, so whoever waits polls it, and a thread of its own, the progress thread, does
 * while nobody else is. Unless a function says otherwise, its caller holds the lock, as UCX's
 * callbacks do. */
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

/* Requests that were left to run, which are seen through in the order that they began. */
struct transfers {
    ucs_status_ptr_t requests[FABRIC_TRANSFER_MAX];
    unsigned begun, ended;
};

struct fabric {
    struct vgpu_transport base;
    struct vgpu_fair_lock lock;
    vgpu_status failure;                     /* after which UCX is not called again */
    void (*after_turn)(struct fabric *self); /* for what a callback may not do itself */

    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h endpoint;
    ucs_status_t breakage; /* of the endpoint */
    int events;            /* UCX's */
    int64_t deadline;      /* of every wait, until the peer is known */

    struct {
        struct vgpu_spin spin;
        int bell;
        bool is_asleep;
    } roles[FABRIC_ROLE_COUNT];
    unsigned polls,
        sender_polls; /* that others than the progress thread have made; and the sender alone */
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

VGPU_MUST_CHECK vgpu_status fabric_connect(struct fabric *fabric, const void *address);

/* Without the lock. */
VGPU_MUST_CHECK vgpu_status fabric_start_progress_thread(struct fabric *fabric);

/* Until `is_done`, which it asks first, or a failure. It lets go of the lock meanwhile. */
VGPU_MUST_CHECK vgpu_status fabric_await(struct fabric *fabric, enum fabric_role role,
                                         bool (*is_done)(void *argument), void *argument);

/* Sees through what a UCX call began. Whatever the outcome, UCX is then done with its buffers. */
VGPU_MUST_CHECK vgpu_status fabric_finish(struct fabric *fabric, enum fabric_role role,
                                          ucs_status_ptr_t request);

/* Leaves what a UCX call began to run. There must be room for it. */
void fabric_launch(struct fabric *fabric, struct transfers *transfers, ucs_status_ptr_t request);

/* Sees through all but the latest `keep`; or all, if it fails. */
vgpu_status fabric_await_transfers(struct fabric *fabric, enum fabric_role role,
                                   struct transfers *transfers, unsigned keep);

/* Not from a callback. It hangs up, wakes all who wait, and returns the first failure. */
vgpu_status fabric_fail(struct fabric *fabric, vgpu_status why);

/* For one who leaves a request unfinished, which an event that was armed earlier may not cover. */
void fabric_rouse_progress_thread(struct fabric *fabric);

/* With or without the lock. */
void fabric_nudge(struct fabric *fabric);

#endif
