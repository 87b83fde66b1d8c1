/* How the lower folders reach the ones above them. api/hooks.c fills in both tables. */
#ifndef VGPU_STUB_CORE_HOOKS_H
#define VGPU_STUB_CORE_HOOKS_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

#include "codec/wire/objects.h"

struct vgpu_call;
struct vgpu_host;
struct vgpu_item;
struct vgpu_place;
struct vgpu_twin;

/* One subsystem's part in destroying one kind of object. Any of the functions may be null. */
struct vgpu_teardown {
    enum vgpu_kind kind;
    /* Before the host is told to destroy or reset a context, module or library. */
    CUresult (*before)(struct vgpu_call *call, uint64_t id);
    /* After the host has done so. */
    void (*after)(uint64_t id);
    /* As any object's record goes, with the table's lock held. */
    void (*release)(struct vgpu_item *item);
};

/* In the order in which they run, and then a row of zeros. */
extern const struct vgpu_teardown vgpu_teardowns[];

extern const struct vgpu_hooks {
    CUresult (*send_deferred_frees)(struct vgpu_call *call);
    void (*end_thread)(struct vgpu_host *host);
    void (*end_graph_call)(struct vgpu_call *call); /* of one that named a graph */
    void (*run_loggers)(struct vgpu_host *host);
    void (*load_library)(struct vgpu_call *call, struct vgpu_item *library); /* a delayed one */

    /* memory/twin_exchange.h describes the first two, and the next are in twin.h and late_read.h.
     */
    CUresult (*release_held)(struct vgpu_call *call);
    void (*note_twin_work)(struct vgpu_call *call);
    void (*explain_illegal_address)(struct vgpu_host *host);
    CUresult (*fetch_flags)(struct vgpu_call *call); /* memory/flag_twin.h */
    CUresult (*hold_late_reads)(struct vgpu_call *call, uint64_t stream_key);

    /* Only for a program with several hosts. multihost/ describes each. */
    void (*replicate)(struct vgpu_call *call, struct vgpu_item *item);
    CUresult (*create_remote_twin)(struct vgpu_call *call, uint64_t address,
                                   struct vgpu_twin **twin);
    CUresult (*map_remote_twins)(struct vgpu_call *call);
    CUresult (*localize)(struct vgpu_call *call, struct vgpu_place *place);
    void (*drop_remote_twins)(struct vgpu_call *call, const struct vgpu_place *place);
    void (*begin_pinning)(struct vgpu_call *call);
    bool (*retry_pinning)(struct vgpu_call *call, CUresult *result);
} vgpu_hooks;

#endif
