/* One call by the program, from its entry point to its return. It lives on that thread's stack, and
 * may send any number of messages (message.h). */
#ifndef VGPU_STUB_CORE_CALL_H
#define VGPU_STUB_CORE_CALL_H

#include "codec/cuda/effect.h"
#include "codec/cuda/physical.h"
#include "codec/wire/coder.h"
#include "stub/cuda/core/stats.h"
#include "stub/cuda/core/thread.h"

#define VGPU_EXPORT __attribute__((visibility("default")))

/* What every call that needs a lost session returns. */
#define VGPU_SESSION_LOST CUDA_ERROR_DEVICE_UNAVAILABLE

enum vgpu_call_flags {
    VGPU_CALL_PER_THREAD = 1 << 0, /* the null stream is the thread's own */
    VGPU_CALL_BLOCKING = 1 << 1,   /* the form without `Async` */
    VGPU_CALL_BEFORE_INIT = 1 << 2,
    VGPU_CALL_INNER = 1 << 3, /* part of another call, and not counted as one */
};

/* How one message is sent. Those that cuda.toml has keys for come from there. */
struct vgpu_send {
    bool must_wait;     /* a posted method is sent as a waited one, for the driver's own verdict */
    bool always_posted; /* it is posted even during a capture, or with no sound context */
    bool in_capture;    /* it may be posted during a capture; see capture_state.h */
    bool in_graph;      /* it adds to a graph or changes one, which must not be used if it fails */
    bool no_late_error; /* no synchronize need ask the host whether it failed */
    bool any_context;   /* its handles need not belong to the current context */
    bool takes_null;    /* of any kind of handle, which the driver is known to check */
    bool drains;        /* its success shows that its stream has nothing outstanding */
    bool lends_bulk;    /* as in codec/wire/channel.h, so the caller must reclaim it */
    const void *bulk;
    size_t bulk_size;
    void *sink; /* for a download's bytes */
    size_t sink_size;
    struct vgpu_lane *lane; /* in place of the thread's; its context is already right */
};

#define VGPU_SEND(...) ((struct vgpu_send){__VA_ARGS__})

/* The message that is being packed or sent. Each one starts afresh. */
struct vgpu_message {
    struct vgpu_send send; /* packing may find that it must wait, or may hold a null handle */
    enum vgpu_effect effect;
    bool is_uncacheable;
    uint64_t parent; /* see vgpu_choose_parent */
    uint64_t stream; /* the last that it names, as vgpu_stream_id gives it; or zero */
    struct vgpu_item *event;
    const struct vgpu_item *code; /* the last function or kernel that it names */
};

struct vgpu_call {
    struct vgpu_coder coder;
    struct vgpu_thread *thread;
    enum vgpu_function function;
    unsigned flags;
    struct vgpu_host *host; /* from its first handle or device, else from its context */
    bool is_displaced;      /* see route.h. The thread then gets this context back at the end */
    uint64_t displaced;
    bool is_tentative;  /* what a quota refuses will be tried again, and so is not logged */
    bool may_restart;   /* see VGPU_PINNING in memory/pinned_memory.h */
    bool is_kernel;     /* its work may use any mapped twin, and may wait for a word to change */
    bool writes_flag;   /* a word that may yet get a twin; see memory/flag_twin.h */
    bool is_download;   /* its work writes nothing that a kernel could see */
    uint64_t late_read; /* its ticket, if it has one; see memory/late_read.h */
    bool uses_twins;    /* its work does; see memory/twin_exchange.h */
    bool defers_diff;   /* the program's changes to those are yet to be sent ahead of that work */
    struct vgpu_message message;

    size_t arena_mark;
    int cancel_state;
    int64_t began; /* if it is being traced */
    struct vgpu_cost cost;
};

/* `fini` follows `init`, even a failed one, and returns `result`. */
CUresult vgpu_call_init(struct vgpu_call *call, enum vgpu_function function, unsigned flags);
CUresult vgpu_call_fini(struct vgpu_call *call, CUresult result);

/* For a hook that must send messages of its own while one of `outer`'s is half packed. `end` adds
 * the cost to `outer`, and gives its coder the result. Memory from the arena lasts as `outer` does.
 */
struct vgpu_call vgpu_call_begin_inner(const struct vgpu_call *outer);
void vgpu_call_end_inner(struct vgpu_call *outer, const struct vgpu_call *inner, CUresult result);

/* The same for messages to another host, under that context of its. Their result is the caller's.
 */
struct vgpu_call vgpu_call_begin_aside(const struct vgpu_call *outer, uint64_t context);
void vgpu_call_end_aside(struct vgpu_call *outer, const struct vgpu_call *inner);

static inline struct vgpu_call *vgpu_call_of(struct vgpu_coder *coder)
{
    return VGPU_OWNER(coder, struct vgpu_call, coder);
}

/* For `requires` in cuda.toml. A null location is the driver's to refuse. */
static inline bool vgpu_is_device_pool(const CUmemLocation *location, CUmemAllocationType type)
{
    return !location || ((location->type == CU_MEM_LOCATION_TYPE_DEVICE ||
                          location->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN) &&
                         type != CU_MEM_ALLOCATION_TYPE_MANAGED);
}

struct vgpu_host *vgpu_call_host(struct vgpu_call *call);

/* Sends the call's next messages to that context's host, under that context. */
void vgpu_route_by_context(struct vgpu_call *call, uint64_t context);

/* A thread that was cancelled in mid-frame would leave the channel locked and torn. */
void vgpu_call_disable_cancelling(struct vgpu_call *call);

/* Stores an answer that the stub has, with the driver's check of the pointer. */
#define VGPU_ANSWER(out, value)                                                                    \
    ((out) ? (*(out) = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE)

#endif
