/* Contexts, and each thread's stack of them. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_CONTEXT_H
#define VGPU_SOFTGPU_DRIVER_CONTEXT_H

#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/region.h"

/* All that goes when a context is destroyed or reset is owned by the id in `owner`. A primary
 * context keeps its handle and this struct, and gets a new id each time it becomes active. */
struct soft_context {
    struct soft_owner owner;
    CUcontext handle; /* the owner's, except for a green context */
    bool active, primary;

    /* A green context has streams and events of its own, and else is its device's primary one. */
    CUgreenCtx green;
    uint64_t green_id;
    unsigned multiprocessors;

    unsigned users; /* who retained or attached it */
    unsigned flags;
    size_t limits[CU_LIMIT_MAX];
    size_t heap_bytes; /* that kernels hold */
    bool has_heap;     /* its size is fixed from then on */
    CUfunc_cache cache_config;
    unsigned streams_made;
    struct soft_stream *streams; /* all of them, the next three included */
    struct soft_stream *legacy;
    struct soft_stream *gate;     /* all later work waits for what is in here */
    struct soft_stream *recorder; /* records events that cover the whole context */
};

/* As SOFT_ENTER, and declares `context`: the current one, which is usable. */
#define SOFT_ENTER_CONTEXT(context)                                                                \
    SOFT_ENTER();                                                                                  \
    struct soft_context *context; /* NOLINT(bugprone-macro-parentheses): a declaration */          \
    SOFT_TRY(soft_context_find(NULL, &(context)))

/* Null means the current one. Fails if it is not active, or after a sticky fault. */
CUresult soft_context_find(CUcontext handle, struct soft_context **context);

/* Not yet active; null if out of memory. */
struct soft_context *soft_context_create(CUdevice device);
CUresult soft_context_activate(struct soft_context *context);

/* Frees all that it owns. Lets go of the lock while its work ends. */
void soft_context_deactivate(struct soft_context *context);

/* The next context from `*cursor` that shares what `context` owns, itself included; or null. */
struct soft_context *soft_context_next_of_kin(const struct soft_context *context, uint32_t *cursor);

/* primary.c. Releasing may let go of the lock. */
CUresult soft_primary_retain(CUdevice device, struct soft_context **context);
CUresult soft_primary_release(CUdevice device);

bool soft_context_flags_valid(unsigned flags);

/* Makes a kernel's fault sticky, and ends all work. Takes the lock. */
void soft_raise_fault(CUresult fault, const struct vgpu_error *error);

#endif
