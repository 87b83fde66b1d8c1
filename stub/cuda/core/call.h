/* One call by the program, from its entry point to its return. It lives on that thread's stack.
 *
 * A call may send several messages, each through a generated caller (vgpu_post_X, vgpu_wait_X,
 * vgpu_cached_X). The rule for posting is: when in doubt, wait. Whatever the stub can see might
 * fail is sent as a waited call instead, so that the driver's own verdict comes back at once. */
#ifndef VGPU_STUB_CORE_CALL_H
#define VGPU_STUB_CORE_CALL_H

#include "codec/wire/coder.h"
#include "stub/cuda/core/thread.h"

#define VGPU_EXPORT __attribute__((visibility("default")))

/* What every call that needs a lost session returns. */
#define VGPU_SESSION_LOST CUDA_ERROR_DEVICE_UNAVAILABLE

enum vgpu_function {
#define VGPU_SERVED(name) VGPU_FUNCTION_##name,
#include "proto/stub_functions.inc"
#undef VGPU_SERVED
    VGPU_FUNCTION_COUNT
};

extern const char *const vgpu_function_names[VGPU_FUNCTION_COUNT];

enum vgpu_call_flags {
    VGPU_CALL_PER_THREAD = 1 << 0, /* the null stream is the thread's own */
    VGPU_CALL_BLOCKING = 1 << 1,   /* the form without `Async` */
    VGPU_CALL_BEFORE_INIT = 1 << 2,
    VGPU_CALL_INNER = 1 << 3, /* part of another call, and not counted as one */
};

/* What a call has cost so far. */
struct vgpu_cost {
    uint32_t posts, round_trips, cache_hits;
    uint64_t bytes_sent, bytes_received;
    int64_t waited; /* only if it is being counted */
};

struct vgpu_call {
    struct vgpu_coder coder;
    struct vgpu_thread *thread;
    enum vgpu_function function;
    unsigned flags;
    struct vgpu_host *host; /* from its first handle or device, else from its context */
    struct vgpu_lane *lane; /* to post on in place of the thread's; its context is already right */
    bool is_displaced;      /* see route.h. The thread then gets this context back at the end */
    uint64_t displaced;
    bool any_context;  /* its handles need not belong to the current context */
    bool is_tentative; /* what a quota refuses will be tried again, and so is not logged */
    bool may_restart;  /* see VGPU_PINNING in transfer_relay.h */

    /* For the next message only. */
    bool must_wait;
    bool cannot_fail; /* it needs no context, so it is posted whatever state that is in */
    bool takes_null;  /* of any kind of handle, which the driver is known to check */
    bool uncacheable;
    const void *bulk;
    size_t bulk_size;
    bool lends_bulk; /* as in codec/wire/channel.h, so the caller must reclaim it */
    void *sink;      /* for a download's bytes */
    size_t sink_size;
    bool drains;     /* its success shows that its stream has nothing outstanding */
    uint64_t parent; /* see vgpu_choose_parent */
    uint64_t stream; /* the last that it names, as vgpu_stream_id gives it; or zero */
    struct vgpu_item *event;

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
    return !location || (location->type == CU_MEM_LOCATION_TYPE_DEVICE &&
                         type != CU_MEM_ALLOCATION_TYPE_MANAGED);
}

struct vgpu_host *vgpu_call_host(struct vgpu_call *call);

/* Waits until no earlier call holds the host's queue. */
CUresult vgpu_call_barrier(struct vgpu_call *call);

/* For the generated callers. `vgpu_call_coder` begins a message. A reply lasts as long as the
 * call, and is null if none came. */
struct vgpu_coder *vgpu_call_coder(struct vgpu_call *call);
CUresult vgpu_call_post(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request);
CUresult vgpu_call_overtake(struct vgpu_call *call, uint16_t method,
                            const ProtobufCMessage *request);
CUresult vgpu_call_wait(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request,
                        const ProtobufCMessageDescriptor *type, const ProtobufCMessage **reply);
CUresult vgpu_call_cached(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request,
                          const ProtobufCMessageDescriptor *type, const ProtobufCMessage **reply);
void vgpu_call_forget(struct vgpu_call *call);
void vgpu_call_end_idle(struct vgpu_call *call);

/* Stores an answer that the stub has, with the driver's check of the pointer. */
#define VGPU_ANSWER(out, value)                                                                    \
    ((out) ? (*(out) = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE)

#endif
