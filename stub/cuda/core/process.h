/* The process's hosts and devices. cuInit fills these in, and they never change afterwards. Each
 * subsystem keeps its own state, and a host only points at it. */
#ifndef VGPU_STUB_CORE_PROCESS_H
#define VGPU_STUB_CORE_PROCESS_H

#include "codec/wire/objects.h"
#include "proto/session.h"
#include "stub/client/session.h"
#include "stub/cuda/core/cache.h"
#include "stub/cuda/core/completion.h"
#include "stub/cuda/core/digest_set.h"

/* What a host's image cache holds. image.c has the lock. */
struct vgpu_image_list {
    unsigned misses;
    bool is_fetched;
    struct vgpu_digest_set digests;
};

enum {
    VGPU_RECORDS_KEPT = 4096
};

struct vgpu_host {
    struct vgpu_session session;
    struct vgpu_settings settings; /* with this host alone */
    unsigned index;
    uint64_t image_cache_size;
    struct vgpu_image_list images;
    int loading_mode; /* its driver's */
    struct vgpu_cache cache;

    uint64_t serial;               /* of the latest message; the queue's lock guards it */
    _Atomic uint64_t bytes_passed; /* of those sent, so many are known not to be in its backlog */
    struct vgpu_twin_work twin_work;
    _Atomic uint64_t last_created; /* a context */

    /* What decides whether a call can be posted, or answered here. */
    atomic_bool must_ask; /* there is work that completion.h can't follow, or a deferred error */
    atomic_bool has_conflict;   /* a twin has lost a write, so no result can be trusted */
    atomic_bool has_open_waits; /* a stream may have waited for later work or another process */
    atomic_uint open_captures;
    atomic_uint blocking_captures;      /* those that the legacy stream would wait for */
    atomic_bool doubts_captures;        /* see capture_state.h */
    atomic_uint pending_callbacks;      /* that a stream will stop at */
    atomic_uint writing_callbacks;      /* those of them that may write host memory */
    atomic_uint flag_moves;             /* see memory/flag_twin.h */
    atomic_uint late_reads;             /* see memory/late_read.h */
    _Atomic uint64_t unconfirmed_bytes; /* see memory/upload_cache.h */
    atomic_uint deferred_free_count;
    _Atomic uint64_t bytes_freed; /* by posted frees, since an allocation or a free last waited */
    atomic_uint log_line_count;   /* of the driver's log, that have yet to reach the program */
    atomic_bool has_graph_memory; /* some graph has had a node that allocates */

    /* The events that were recorded last, each at its sequence number. See api/elapsed_time.c. */
    _Atomic uint64_t record_count, recorded[VGPU_RECORDS_KEPT];
    _Atomic uint64_t last_start; /* the record from which a time was last fetched */

    /* Calls that were posted while tracing, and how many may be before the next fetch; zero for any
     * number. See vgpu_trace_pace. */
    _Atomic uint64_t traced_posts, traced_posts_max;

    struct vgpu_twins *twins;
    struct vgpu_exchange *exchange;
    struct vgpu_callbacks *callbacks;
    struct vgpu_deferred_frees *deferred_frees;
    struct vgpu_descriptors *descriptors;
    struct vgpu_driver_log *log;
    struct vgpu_upload_cache *upload_cache; /* null if uploads are not cached */
    struct vgpu_transfer_relay *relay;      /* null until its first transfer */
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
    atomic_bool is_exiting;
    bool launches_block; /* CUDA_LAUNCH_BLOCKING */
    struct vgpu_settings settings;
    unsigned host_count;
    struct vgpu_host *hosts[VGPU_HOST_MAX];
    int device_count;
    struct vgpu_device devices[VGPU_DEVICE_MAX]; /* the visible ones, in the program's order */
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

static inline bool vgpu_has_several_hosts(void)
{
    return vgpu_process.host_count > 1;
}

/* The host for a call that names none, from a thread with no context. */
struct vgpu_host *vgpu_host_by_default(void);

#endif
