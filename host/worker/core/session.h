/* Everything that a worker holds for its one session. It lasts until the process exits.
 *
 * `lock` guards all that follows it, up to the twins. A handler runs with the lock held, and lets
 * go of it for the calls into the driver that may be long (VGPU_AWAY in job.h).
 *
 * Any call into the driver may block until a stream goes on, if only for a lock that another thread
 * has there. So whatever lets a stream go on takes neither the queue nor `lock`, and calls no
 * driver: callbacks, write-backs, writes to twins, and the transfer engine. They have locks of
 * their own, which come after `lock` and are never held in the driver. */
#ifndef VGPU_WORKER_CORE_SESSION_H
#define VGPU_WORKER_CORE_SESSION_H

#include <cuda.h>
#include <semaphore.h>

#include "codec/base/arena.h"
#include "codec/base/fair_lock.h"
#include "codec/base/ranges.h"
#include "codec/wire/channel.h"
#include "codec/wire/objects.h"
#include "host/worker/core/backlog.h"
#include "host/worker/core/driver_log.h"
#include "host/worker/core/failure.h"
#include "host/worker/core/image_cache.h"
#include "host/worker/core/ipc_client.h"
#include "host/worker/process/tenancy.h"
#include "host/worker/quota/ledger.h"
#include "proto/session.h"

/* One of the worker's threads. Only that thread touches it. */
struct vgpu_runner {
    struct vgpu_session *session;
    struct vgpu_arena arena;
    bool holds_queue;
    uint64_t bound_context; /* the id of the driver's current context on this thread */
    uint64_t bound_epoch;
    CUstreamCaptureMode capture_mode;      /* the driver's, on this thread */
    unsigned char chunk[VGPU_CHUNK_BYTES]; /* for bulk bytes; untouched, it takes no memory */
};

struct vgpu_image {
    char *bytes;
    size_t size, filled;
    unsigned unlinked;
    bool is_cached; /* or so the client hopes, under this digest */
    vgpuDigest digest;
};

/* Of a long upload, in a bounce buffer. */
struct vgpu_chunk {
    char *bytes; /* null for none */
    size_t size;
    CUdeviceptr target;
    uint64_t context;
    uint32_t lane;
};

/* One of the program's threads. */
struct vgpu_lane {
    uint32_t number;
    uint64_t context;
    CUstreamCaptureMode capture_mode;
    struct vgpu_image image;
    bool missed_cache;
    CUdeviceptr dropped_from; /* see vgpuUploadEnd */
    uint64_t device_node;     /* see vgpuLastDeviceNode */

    /* Its own thread, started by its first waited call. A post to `turn` hands it the queue. */
    bool has_thread;
    sem_t turn;
    struct vgpu_runner runner;
};

struct vgpu_session {
    struct vgpu_channel channel;
    unsigned host_index;
    struct vgpu_ipc_client ipc_client;
    struct vgpu_image_cache images;
    struct vgpu_tenancy tenancy;
    const struct vgpu_address_space *address_space;
    struct vgpu_failures failures;
    struct vgpu_meter *meter;                    /* null if NVML can't tell */
    struct vgpu_transfer_engine *_Atomic engine; /* null until the first transfer */

    pthread_mutex_t offer_lock;
    bool queue_is_offered;
    struct vgpu_runner standby, reader;
    struct vgpu_backlog backlog;
    struct vgpu_lane *lanes[VGPU_LANE_MAX]; /* belongs to whoever holds the queue */

    pthread_mutex_t lock;
    struct vgpu_objects objects;
    void *by_handle;        /* a tsearch tree of those objects */
    uint64_t context_epoch; /* moves whenever a context comes or goes */
    LIST_HEAD(, vgpu_context) contexts;
    struct vgpu_ranges memory;  /* to change it takes `twin_lock` too, and to read it either */
    bool is_pinning;            /* see pinned.c */
    struct vgpu_chunk arriving; /* see upload.h */
    unsigned freer_count;       /* calls under way that may free memory, or a context */
    struct vgpu_ledger ledger;
    struct vgpu_driver_log driver_log;
    struct vgpu_gpu_timer *timer; /* see time_slice.c */
    void *exports;                /* a tsearch tree; see ipc.c */
    void *descriptors;            /* another, there too */
    void *resources;              /* another; see green.c */

    uint64_t lane_stream_count;
    uint64_t link_horizon; /* any stream may have waited for the write-backs up to this one */

    /* The twins: see write_back.c. Those who deliver take the first lock before the second, and
     * without `lock`. */
    struct vgpu_fair_lock write_back_lock;
    unsigned write_back_turn;
    unsigned char write_back_chunks[2]
                                   [VGPU_CHUNK_BYTES]; /* one is filled while the other is lent */
    pthread_mutex_t twin_lock;
    unsigned write_back_runners;
    struct vgpu_write_back_thread *write_back_thread;
    TAILQ_HEAD(, vgpu_write_back) write_backs;
    size_t write_back_count;
    uint64_t write_back_serial; /* to change it takes `lock` too */
    uint64_t slots_in_use[VGPU_WRITE_BACK_MAX / 64];
    LIST_HEAD(, vgpu_allocation) tracked;
    uint64_t tracked_serial, tracked_removals;
};

/* Takes over the transport. */
VGPU_MUST_CHECK vgpu_status vgpu_session_create(struct vgpu_transport *transport,
                                                unsigned host_index, struct vgpu_session **out);

/* Ends the session by ending the process, which is how the driver frees all that it held. */
_Noreturn void vgpu_session_end(vgpu_status why);

static inline void vgpu_session_require(vgpu_status status)
{
    if (status != VGPU_OK)
        vgpu_session_end(status);
}

#endif
