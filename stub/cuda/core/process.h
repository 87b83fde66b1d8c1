/* What the stub knows that belongs to the process as a whole: its hosts, its devices, and the
 * objects and memory that it has been given. cuInit fills it, and nothing empties it.
 *
 * `lock` guards changes to `objects` and all use of what follows. It is never held while sending.
 */
#ifndef VGPU_STUB_CORE_PROCESS_H
#define VGPU_STUB_CORE_PROCESS_H

#include "codec/base/ranges.h"
#include "codec/wire/objects.h"
#include "proto/session.h"
#include "stub/client/session.h"
#include "stub/cuda/api/callback.h"
#include "stub/cuda/api/descriptor.h"
#include "stub/cuda/core/cache.h"
#include "stub/cuda/core/driver_log.h"
#include "stub/cuda/memory/deferred_free.h"
#include "stub/cuda/memory/twin.h"

struct vgpu_host {
    struct vgpu_session session;
    struct vgpu_settings settings; /* with this host alone */
    unsigned index;
    uint64_t image_cache_size;
    struct vgpu_cache cache;
    struct vgpu_twins twins;
    struct vgpu_callbacks callbacks;
    struct vgpu_descriptors descriptors;
    struct vgpu_driver_log log;
    struct vgpu_deferred_frees deferred_frees;
    uint64_t serial;               /* of the latest message; the queue's lock guards it */
    _Atomic uint64_t bytes_passed; /* of those sent, so many are known not to be in its backlog */
    /* Work may come about, or be seen, in ways that completion.h does not follow; or a posted call
     * has failed, whose error more than one thread may be owed. */
    atomic_bool must_ask;
    atomic_uint open_captures;
    atomic_bool has_graph_memory; /* some graph has had a node that allocates */

    /* For a program with several hosts. */
    _Atomic uint64_t last_created;     /* a context */
    struct vgpu_ranges remote_twins;   /* see remote_twin.c */
    struct vgpu_transfer_relay *relay; /* null until its first transfer; under `relays` */
    bool has_link_key;                 /* this and the next are under `transfer` */
    unsigned has_met;                  /* bit N for host N */
};

struct vgpu_device {
    struct vgpu_host *host;
    int32_t ordinal;          /* on that host */
    uint64_t primary_context; /* which has its id from the start, active or not */
    vgpuDevice facts;
};

enum vgpu_phase {
    VGPU_UNINITIALIZED,
    VGPU_READY,
    VGPU_FORKED, /* this is a child, and the sessions are its parent's */
};

struct vgpu_process {
    _Atomic enum vgpu_phase phase;
    atomic_bool is_exiting, keeps_stats;
    atomic_bool sets_clusters; /* it has given some function a required cluster size */
    atomic_uint thread_count;  /* that have made a call, and not ended */
    _Atomic uint64_t threads_started;
    atomic_uint held_count; /* of those, the ones that are being held back from an exit */
    bool launches_block;    /* CUDA_LAUNCH_BLOCKING */
    struct vgpu_settings settings;
    unsigned host_count;
    struct vgpu_host *hosts[VGPU_HOST_MAX];
    int device_count;
    struct vgpu_device devices[VGPU_DEVICE_MAX]; /* the visible ones, in the program's order */

    /* See transfer.c and transfer_relay.c. The first is held while sending, and guards the next
     * three. */
    pthread_mutex_t transfer, relays;
    uint64_t last_ticket;
    bool has_link_secret;
    vgpuToken link_secret;
    _Atomic uint64_t lowest_hosted,
        highest_hosted; /* no memory that takes remote twins lies outside */

    pthread_mutex_t lock;
    struct vgpu_objects objects;
    void *aliases; /* a tsearch tree; see alias.h */
    struct vgpu_ranges memory;
    uint64_t allocation_count;
    struct vgpu_ranges registered; /* by the program's own addresses */
    LIST_HEAD(, vgpu_graph_twin) graph_twins;
    atomic_uint graph_twin_count; /* which may be read without the lock */
    struct vgpu_ranges reserved;  /* outside the hosts' windows */
};

extern struct vgpu_process vgpu_process;

static inline bool vgpu_is_ready(void)
{
    return atomic_load_explicit(&vgpu_process.phase, memory_order_acquire) == VGPU_READY;
}

static inline bool vgpu_host_is_lost(const struct vgpu_host *host)
{
    return host->session.channel.failure != VGPU_OK ||
           vgpu_connection_is_lost(&host->session.connection);
}

static inline struct vgpu_host *vgpu_host_of(uint64_t id)
{
    return vgpu_id_host(id) < VGPU_HOST_MAX ? vgpu_process.hosts[vgpu_id_host(id)] : NULL;
}

#endif
