/* Memory of the program's that the device uses, and that the host can't share, has a twin there,
 * and this keeps the two alike in stream order. That is managed and registered memory, and pinned
 * memory, unless the transport shares their pages. Addresses here are the host's.
 *
 * A twin is mapped or copy-only. Kernels can reach a mapped one, and its changes are tracked: each
 * side keeps a shadow, the program's changes go ahead of every kernel, and the device's come back
 * before every reply. Small twins start out mapped, and a large one becomes so when a pointer to it
 * is seen (twin_scan.c).
 *
 * A kernel that uses a copy-only twin faults, so a missed pointer is an error and never a stale
 * read. Only what a copy or a set names moves. Bytes that the device will read are written ahead of
 * the call; those that it will write get a ticket, and are written back under it.
 *
 * Any thread may call these. Locks nest in this order: `sending`, vgpu_memory_lock, `lock`. */
#ifndef VGPU_STUB_MEMORY_TWIN_H
#define VGPU_STUB_MEMORY_TWIN_H

#include <cuda.h>
#include <sys/queue.h>

#include "codec/base/window.h"
#include "codec/cuda/diff.h"
#include "codec/wire/channel.h"
#include "stub/cuda/memory/dirty_pages.h"

enum {
    VGPU_TWIN_MARGIN = 4096 /* a pointer this near to a twin counts as one to it */
};

struct vgpu_call;
struct vgpu_host;
struct vgpu_twin;

enum vgpu_twin_kind {
    VGPU_TWIN_OWN_PAGES, /* the stub mapped them, privately, so the kernel can say which were
                            written */
    VGPU_TWIN_ANY_PAGES,
    VGPU_TWIN_REGISTERED, /* the program may unmap them at any time */
    VGPU_TWIN_OF_GRAPH,   /* see graph_twin.h */
};

struct vgpu_rows {
    uint64_t address, pitch, width, height;
};

static inline struct vgpu_rows vgpu_one_row(uint64_t address, uint64_t size)
{
    return (struct vgpu_rows){address, 0, size, 1};
}

/* Rows that repeat `depth` times, `slice` bytes apart. */
struct vgpu_slices {
    struct vgpu_rows rows;
    uint64_t depth, slice;
};

static inline struct vgpu_rows vgpu_slice_at(struct vgpu_slices slices, uint64_t z)
{
    slices.rows.address += z * slices.slice;
    return slices.rows;
}

/* One host's. */
struct vgpu_twins {
    atomic_uint copy_only_count, tracked_count;
    atomic_uint unmapped_count;     /* copy-only, or tracked for copies alone */
    _Atomic uint64_t small_bytes;   /* of the tracked ones that are small, in whole blocks */
    _Atomic uint64_t tracked_bytes; /* of all tracked ones, likewise */
    bool maps_all;                  /* the host can't make a copy-only twin */
    atomic_bool has_had_any;        /* see flag_twin.h */
    atomic_bool has_had_managed;
    atomic_bool has_explained;
    atomic_bool has_news;             /* a diff has arrived since the exchange last looked */
    _Atomic uint64_t lowest, highest; /* no twin has ever lain outside these */
    /* Held from finding changes until they are queued, so that no kernel overtakes them. */
    struct vgpu_fair_lock sending;

    /* Never held while sending, since the channel's reader needs it. */
    pthread_mutex_t lock;
    uint64_t last_ticket;
    TAILQ_HEAD(, vgpu_ticket) tickets;
    size_t ticket_count;
    struct vgpu_late_reads {
        _Atomic uint64_t last, held_through; /* tickets */
        /* Work in these streams can't release a kernel that those not yet held may follow. */
        _Atomic uint64_t safe_streams[2];
        atomic_uint stopped; /* streams that wait for this process */
    } late_reads;
    struct vgpu_twin **tracked; /* `tracked_count` of them, by ticket */
    size_t tracked_capacity;
    struct vgpu_dirty_pages dirty_pages; /* `sending` guards this and the next three */
    uint64_t map_count;
    struct vgpu_lone_changes lone;
    struct vgpu_diff found;
    struct vgpu_diff scratch; /* for whoever holds `lock`; all are too large for a stack */
};

/* False for want of memory. */
bool vgpu_twins_init(struct vgpu_host *host);

/* Whether a new twin of this size is to be mapped from the start. */
bool vgpu_twin_starts_mapped(const struct vgpu_twins *twins, size_t size);

/* `retire` comes before the call that frees the memory, and `destroy` before it is unmapped.
 * `create` and `destroy` need vgpu_memory_lock. */
struct vgpu_twin *vgpu_twin_create(struct vgpu_host *host, struct vgpu_window span, void *memory,
                                   enum vgpu_twin_kind kind, bool is_copy_only);
void vgpu_twin_retire(struct vgpu_twin *twin);
void vgpu_twin_reinstate(struct vgpu_twin *twin); /* if that call fails */
void vgpu_twin_destroy(struct vgpu_twin *twin);

/* Whether the program's own bytes are all there is to it: it is copy-only, and no queued work or
 * callback may write it. */
bool vgpu_twin_is_at_rest(struct vgpu_twin *twin);

/* Around a copy or a set. `after_write` must follow `before_write`, whatever the `result` of that
 * or of the work, and returns it unless it fails itself. */
CUresult vgpu_twin_before_read(struct vgpu_call *call, struct vgpu_twin *twin,
                               struct vgpu_rows rows);
CUresult vgpu_twin_before_write(struct vgpu_call *call, struct vgpu_twin *twin,
                                struct vgpu_rows rows);
CUresult vgpu_twin_after_write(struct vgpu_call *call, struct vgpu_twin *twin, CUstream stream,
                               CUresult result);

/* Maps the twin at this address, or those that these bytes point to, if there are any. More than
 * 64 KiB of bytes are only sampled. */
CUresult vgpu_twin_map(struct vgpu_call *call, uint64_t address);
CUresult vgpu_twin_map_through(struct vgpu_call *call, const void *bytes, size_t size);

/* Each tracks a new twin that the host has made as a mapped one. The second waits for a managed
 * variable's value. */
CUresult vgpu_twin_track_new(struct vgpu_call *call, struct vgpu_twin *twin);
CUresult vgpu_twin_track_variable(struct vgpu_call *call, struct vgpu_twin *twin, uint64_t owner,
                                  const char *name);

/* Before managed memory is made, and before each kernel once there has been some: has the worker
 * load its kernels into the current context. That may wait for the device, so it is put off while
 * there is work that could be waiting for the program. */
CUresult vgpu_twins_prepare_managed(struct vgpu_call *call);

/* For a new twin of registered memory: maps it if it starts out so, or if a neighbour is mapped. */
CUresult vgpu_twin_map_if_due(struct vgpu_call *call, struct vgpu_twin *twin);

/* Each sends the program's changes: to every mapped twin but idle graphs', by the time that the
 * call's work is sent; to those and to what queued copies read, now; or to the one here. */
CUresult vgpu_twin_before_kernel(struct vgpu_call *call);
CUresult vgpu_twin_after_callback(struct vgpu_call *call);
CUresult vgpu_twin_push(struct vgpu_call *call, uint64_t address);

/* Before a copy or a set in that stream. If it could release a kernel that waits for a word of
 * device memory, the program's changes go first. */
CUresult vgpu_twin_before_device_write(struct vgpu_call *call, CUstream stream);

/* Logs, once, that a copy-only twin may be why a kernel faulted, if there is one. */
void vgpu_twins_explain_illegal_address(struct vgpu_host *host);

/* Both sides have changed the same bytes at once. Calls that wait for work fail from now on. */
void vgpu_twins_report_conflict(struct vgpu_host *host, uint64_t address);

/* For the channel's reader: takes the bulk bytes of a vgpuWriteBack. */
struct vgpu_write_back {
    uint64_t ticket, offset;
    size_t bulk_size;
    bool masked, last, is_held;
    uint64_t replaced;
};
VGPU_MUST_CHECK vgpu_status vgpu_twins_receive(struct vgpu_host *host,
                                               const struct vgpu_write_back *write_back);

#endif
