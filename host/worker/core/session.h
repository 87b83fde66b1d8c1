/* Everything that a worker holds for its one session. It lasts until the process exits.
 *
 * A handler runs with `lock` held, and releases it around driver calls that may take long
 * (VGPU_AWAY in job.h).
 *
 * Any driver call may block until some stream continues, if only because another thread holds a
 * lock inside the driver. So the code that lets a stream continue never takes the queue or `lock`,
 * and never calls the driver. That code is callbacks, write-backs, writes to twins and the transfer
 * engine. They have locks of their own, which are taken after `lock` and never held
 * in the driver. */
#ifndef VGPU_WORKER_CORE_SESSION_H
#define VGPU_WORKER_CORE_SESSION_H

#include <cuda.h>

#include "codec/wire/channel.h"
#include "codec/wire/objects.h"
#include "host/worker/core/failure.h"
#include "host/worker/core/hooks.h"
#include "host/worker/core/queue.h"
#include "host/worker/process/tenancy.h"
#include "proto/session.h"

struct vgpu_session {
    /* These are constant, or do their own locking. */
    struct vgpu_channel channel;
    unsigned host_index;
    struct vgpu_tenancy tenancy;
    int image_folder;                  /* or -1 */
    _Atomic uint64_t image_cache_size; /* zero without that */
    const struct vgpu_hooks *hooks;
    struct vgpu_queue queue;
    struct vgpu_failures failures;

    pthread_mutex_t lock; /* guards the next three */
    struct vgpu_objects objects;
    void *by_handle; /* a tsearch tree of those objects */
    struct {
        LIST_HEAD(, vgpu_context) active;
        uint64_t epoch; /* changes whenever a context is activated or destroyed */
        uint64_t lane_stream_count;
    } contexts;

    /* See parking/parking.h. They change under the lock. */
    bool holds_calls;
    atomic_bool is_driver_locked;

    /* Calls under way that may free memory or a context, and so wait for all work. Under the lock.
     */
    unsigned freeing_calls;

    /* For quota/gang.h; the lock guards this too. */
    uint64_t launched_on; /* a bit for each device */

    /* The subsystems, which subsystems.c creates. Each one's header says how it is locked. */
    struct vgpu_completion *completion;
    struct vgpu_driver_log *driver_log;
    struct vgpu_ipc_client *ipc_client;
    struct vgpu_upload_cache *upload_cache;
    struct vgpu_ledger *ledger;
    struct vgpu_address_map *memory;
    struct vgpu_write_backs *write_backs;
    struct vgpu_uploads *uploads;
    struct vgpu_ipc_exports *exports;

    /* Those that start when first needed, and are null until then. */
    struct vgpu_meter *meter;
    struct vgpu_sampler *sampler; /* null if the host records no usage */
    struct vgpu_parking *parking;
    struct vgpu_gpu_timer *timer;
    struct vgpu_transfer_engine *_Atomic engine;
    struct vgpu_trace *trace;
    void *green_resources;
    struct vgpu_callback_debt *debts; /* see api/callback_wait.h */
    size_t debt_count;
};

/* Ends the session by ending the process, which makes the driver free all that it held. */
_Noreturn void vgpu_session_end(vgpu_status why);

static inline void vgpu_session_require(vgpu_status status)
{
    if (status != VGPU_OK)
        vgpu_session_end(status);
}

/* Keeps the error of work that no thread waits for, if it is an error (see failure.h). An error
 * must not be lost, so the session ends if there is no room. Any thread may call this. */
static inline void vgpu_session_defer_error(struct vgpu_session *session,
                                            struct vgpu_failure failure)
{
    if (failure.error != CUDA_SUCCESS && !vgpu_failures_add(&session->failures, failure))
        vgpu_session_end(VGPU_NO_MEMORY);
}

#endif
