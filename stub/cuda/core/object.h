/* The stub's record of each object that the program has a handle to. The handle is the id.
 *
 * Finding takes no lock, and an item's memory is never freed, so a program that destroys an object
 * while it uses it on another thread gets wrong answers at worst from the item itself. */
#ifndef VGPU_STUB_CORE_OBJECT_H
#define VGPU_STUB_CORE_OBJECT_H

#include "stub/cuda/core/call.h"

struct vgpu_staging_totals {
    _Atomic uint64_t taken, sent, released;
};

/* See memory/staging.h. */
struct vgpu_staging {
    struct vgpu_staging_totals cost, chunks;
    _Atomic uint64_t last_work;      /* a serial number that covers all that were sent */
    _Atomic uint64_t granted, asked; /* capacities, or zero */
};

struct vgpu_context {
    CUdevice device;
    bool is_primary;
    atomic_bool is_active;
    atomic_bool has_managed_kernels; /* see vgpu_twins_prepare_managed */
    _Atomic CUresult fault;          /* the sticky error, once a reply has carried it */
    atomic_uint references;          /* retains of a primary context, attaches to another */
    unsigned unsent_references;      /* those retains that the host was not told of */
    struct vgpu_staging staging;
    atomic_uint flags; /* of a primary context */
    uint64_t green;    /* the green context that it stands for, if any */
    struct vgpu_completion completion;
    _Atomic(struct vgpu_stored *) storage; /* see storage.h */
};

/* A function or a kernel. */
struct vgpu_code {
    _Atomic(char *) name;                     /* a kernel's always; a function's once asked for */
    atomic_uint family;                       /* see cache.h */
    _Atomic(struct vgpu_kernel_info *) infos; /* see kernel_info.h */
    atomic_uint hosts;                        /* bit N is set if host N knows a kernel */
};

/* A library's kernels or a module's functions; see api/kernel_table.h. Under the table's lock. */
struct vgpu_kernel_table {
    void *by_name;  /* a tsearch tree */
    unsigned total; /* how many the driver has; zero if that is unknown or of no more use */
    unsigned misses;
};

struct vgpu_callback {
    CUhostFn plain; /* at most one of these two is set */
    CUstreamCallback with_status;
    void *data;
    CUstream stream;

    bool repeats;    /* it is in a graph, and so lasts for good */
    bool is_pending; /* a stream will stop at it once, and then it goes */
    bool is_fence;   /* it is empty, and stands behind a graph's launch */
    bool is_owed;    /* it takes a status, and the call that added it succeeded */
    bool is_inert;   /* host memory can't change while it holds its stream */
    TAILQ_ENTRY(vgpu_callback) link;
};

/* The time to an event from `start`, for as long as the two have those records. */
struct vgpu_elapsed {
    uint64_t start, start_record, end_record;
    float milliseconds;
};

struct vgpu_event {
    struct vgpu_recording recording;
    bool is_interprocess, is_timed;
    _Atomic uint64_t capture; /* that its latest record was in; see capture_state.h */
    /* The rest is for api/event.c and api/elapsed_time.c. */
    _Atomic uint64_t sequence;  /* of its latest record among its host's, from 1 */
    _Atomic uint64_t thread;    /* the number of the one that made it */
    _Atomic int64_t busy_since; /* when that was posted behind other work, until its first query */
    _Atomic uint64_t bytes_received; /* from its host, by then */
    struct vgpu_elapsed elapsed;     /* under the table's lock */
};

struct vgpu_node {
    void *kept; /* what its parameters point at; owned */
    size_t kept_size;
    /* The rest is for api/kernel_node.c, and is zero unless it is known to be a kernel's. */
    uint64_t context, serial;
    uint64_t shape;      /* a hash of a launch that the driver has accepted in it */
    uint64_t executable; /* one that is known to have it */
    bool is_plain;       /* it has no attributes */
};

struct vgpu_capture {
    uint64_t origin; /* the stream that began it */
    uint64_t driver_id, graph;
    bool owns_graph;
    atomic_bool is_blocking; /* it has a stream that the legacy one would wait for */
};

struct vgpu_logger {
    CUlogsCallback function;
    void *data;
};

struct vgpu_device_notifier {
    CUasyncCallback function;
    void *data;
};

struct vgpu_item {
    struct vgpu_object base;
    union {
        struct vgpu_context context;
        struct vgpu_code code;
        struct vgpu_callback callback;
        struct vgpu_node node;
        struct vgpu_capture capture;
        struct {
            struct vgpu_jit *jit; /* the program's options, which it keeps alive */
            void *image;
        } link; /* both owned */
        struct {
            struct vgpu_track track;
            unsigned flags;
            _Atomic uint64_t capture; /* see capture_state.h */
        } stream;
        struct vgpu_event event;
        struct {
            uint64_t on_device; /* see alias.h */
            uint64_t graph,
                node_serial; /* what it was made from, and when; see api/kernel_node.c */
        } executable;
        struct vgpu_logger logger;
        struct vgpu_device_notifier notifier;
        struct {
            struct vgpu_kernel_table kernels;
            struct vgpu_replica *replica;      /* owned; null with one host */
            struct vgpu_delayed_load *delayed; /* owned; null if it was loaded at once */
        } library;
        struct vgpu_kernel_table functions; /* a module's */
    };
};

extern struct vgpu_items {
    pthread_mutex_t lock; /* for changes; never held while sending */
    struct vgpu_objects table;
} vgpu_items;

static inline uint64_t vgpu_id_of(const void *handle)
{
    return (uintptr_t)handle;
}

static inline void *vgpu_handle_for(uint64_t id)
{
    return (void *)(uintptr_t)id;
}

/* Null unless the handle is a live one of that kind. */
static inline struct vgpu_item *vgpu_item_find(enum vgpu_kind kind, uint64_t id)
{
    return vgpu_id_is(id, kind) ? vgpu_objects_find(&vgpu_items.table, id) : NULL;
}

/* Never zero: a null stream is one of the two default ones. */
static inline uint64_t vgpu_stream_id(const struct vgpu_call *call, CUstream stream)
{
    CUstream by_default =
        call->flags & VGPU_CALL_PER_THREAD ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
    return vgpu_id_of(stream ? stream : by_default);
}

static inline uint64_t vgpu_home_of(uint64_t context)
{
    return vgpu_objects_home(&vgpu_items.table, context);
}

/* Under a new id, on the call's host and in its context if the kind has them. Null, with a line in
 * the log, past the limit. */
struct vgpu_item *vgpu_item_create(struct vgpu_call *call, enum vgpu_kind kind, uint64_t parent);

/* With all that it owns, memory included. Send the call that destroys it first, since its slot may
 * be used again at once. */
void vgpu_item_destroy(uint64_t id);
void vgpu_item_destroy_owned(uint64_t id);

/* Before a call that destroys a context, module or library, or resets one. */
CUresult vgpu_item_retire(struct vgpu_call *call, uint64_t id);

/* The call names this graph, node or executable graph; see memory/graph_twin.h. */
void vgpu_call_name_graph(struct vgpu_call *call, uint64_t id);

/* Each finishes a call that creates or destroys, and returns `result`. On success `*out` gets the
 * new handle; on failure the new item goes. */
CUresult vgpu_item_created(struct vgpu_item *item, void *out, CUresult result);
CUresult vgpu_item_destroyed(const void *handle, CUresult result);

#endif
