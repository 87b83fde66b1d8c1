#include "stub/cuda/core/call.h"

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/wire/fast_path.h"
#include "proto/cuda.pb-c.h"
#include "stub/cuda/api/context.h"
#include "stub/cuda/core/error.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/core/stats.h"
#include "stub/cuda/memory/graph_twin.h"

enum {
    CANCEL_UNTOUCHED = -1
};

const char *const vgpu_function_names[VGPU_FUNCTION_COUNT] = {
#define VGPU_SERVED(name) #name,
#include "proto/stub_functions.inc"
#undef VGPU_SERVED
};

static bool is_too_late(const struct vgpu_call *call)
{
    return atomic_load_explicit(&vgpu_process.is_exiting, memory_order_relaxed) &&
           !call->thread->runs_exit && !(call->flags & (VGPU_CALL_INNER | VGPU_CALL_BEFORE_INIT));
}

CUresult vgpu_call_init(struct vgpu_call *call, enum vgpu_function function, unsigned flags)
{
    *call = (struct vgpu_call){.coder.name = vgpu_function_names[function],
                               .function = function,
                               .flags = flags,
                               .cancel_state = CANCEL_UNTOUCHED};
    if (vgpu_log_enabled(VGPU_LOG_TRACE) && !(flags & VGPU_CALL_INNER))
        call->began = vgpu_now();
    if (!vgpu_is_ready() && !(flags & VGPU_CALL_BEFORE_INIT))
        return CUDA_ERROR_NOT_INITIALIZED;
    struct vgpu_thread *thread = vgpu_thread_self();
    if (!thread)
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* A signal handler has broken into a call, which may hold any lock. It has most likely called
     * exit, and this is the error that destructors expect. */
    if (thread->outermost && !(flags & (VGPU_CALL_INNER | VGPU_CALL_BEFORE_INIT)))
        return CUDA_ERROR_DEINITIALIZED;
    if (!thread->outermost && !(flags & VGPU_CALL_INNER))
        thread->outermost = call;
    call->thread = thread;
    call->coder.arena = &call->thread->arena;
    call->arena_mark = call->thread->arena.used;
    return is_too_late(call) ? CUDA_ERROR_DEINITIALIZED : CUDA_SUCCESS;
}

static void trace(const struct vgpu_call *call, CUresult result)
{
    const char *class = call->cost.round_trips  ? "waited"
                        : call->cost.posts      ? "posted"
                        : call->cost.cache_hits ? "cached"
                                                : "local";
    vgpu_log(VGPU_LOG_TRACE, "%s %s %s %.1f us", call->coder.name, class, vgpu_error_name(result),
             (double)(vgpu_now() - call->began) / (double)VGPU_MICROSECOND);
}

CUresult vgpu_call_fini(struct vgpu_call *call, CUresult result)
{
    if (call->thread && call->thread->touches_graphs)
        vgpu_graph_twins_settle(call);
    if (call->thread && call->is_displaced)
        call->thread->current = call->displaced;
    if (call->thread && call->thread->arena.used != call->arena_mark)
        vgpu_arena_rewind(&call->thread->arena, call->arena_mark);
    if (call->thread && call->thread->outermost == call)
        call->thread->outermost = NULL;
    if (call->cost.round_trips && call->host && call->host->log.count &&
        !(call->flags & VGPU_CALL_INNER))
        vgpu_driver_log_run(&call->host->log);
    /* Even an error may send the caller back into the runtime, so the exit gets time to finish.
     * Never returning would hang a destructor that waits for this thread. */
    if (call->thread && is_too_late(call)) {
        vgpu_process.held_count++;
        nanosleep(&(struct timespec){.tv_nsec = 500 * VGPU_MILLISECOND}, NULL);
        vgpu_process.held_count--;
        result = CUDA_ERROR_DEINITIALIZED;
    }
    vgpu_stats_add(call);
    if (call->began)
        trace(call, result);
    if (call->cancel_state != CANCEL_UNTOUCHED)
        pthread_setcancelstate(call->cancel_state, NULL);
    return result;
}

struct vgpu_call vgpu_call_begin_inner(const struct vgpu_call *outer)
{
    return (struct vgpu_call){.coder = {.arena = outer->coder.arena, .name = outer->coder.name},
                              .thread = outer->thread,
                              .function = outer->function,
                              .flags = outer->flags,
                              .host = outer->host,
                              .cancel_state = outer->cancel_state,
                              .cost = outer->cost};
}

void vgpu_call_end_inner(struct vgpu_call *outer, const struct vgpu_call *inner, CUresult result)
{
    outer->cancel_state = inner->cancel_state;
    outer->cost = inner->cost;
    vgpu_coder_fail(&outer->coder, result);
}

struct vgpu_call vgpu_call_begin_aside(const struct vgpu_call *outer, uint64_t context)
{
    struct vgpu_call inner = vgpu_call_begin_inner(outer);
    vgpu_route_by_context(&inner, context);
    return inner;
}

void vgpu_call_end_aside(struct vgpu_call *outer, const struct vgpu_call *inner)
{
    inner->thread->current = inner->displaced;
    vgpu_call_end_inner(outer, inner, CUDA_SUCCESS);
}

struct vgpu_host *vgpu_call_host(struct vgpu_call *call)
{
    if (!call->host)
        call->host =
            call->thread->current ? vgpu_host_of(call->thread->current) : vgpu_host_by_default();
    return call->host;
}

struct vgpu_coder *vgpu_call_coder(struct vgpu_call *call)
{
    call->coder.error = CUDA_SUCCESS;
    call->parent = call->stream = 0;
    call->event = NULL;
    return &call->coder;
}

/* A thread that was cancelled in mid-frame would leave the channel locked and torn. */
static void disable_cancelling(struct vgpu_call *call)
{
    if (call->cancel_state == CANCEL_UNTOUCHED)
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
}

/* The thread's lane on the call's host, with the worker told of the current context. */
static CUresult enter_lane(struct vgpu_call *call, struct vgpu_lane **out)
{
    disable_cancelling(call);
    struct vgpu_host *host = vgpu_call_host(call);
    struct vgpu_lane *lane = *out = call->lane ? call->lane : vgpu_thread_lane(call->thread, host);
    if (!lane)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (call->thread->lends_lane[host->index] && lane->context != call->thread->current)
        VGPU_CUDA_TRY(vgpu_deferred_frees_free_all(call));
    if (call->lane || lane->context == call->thread->current)
        return CUDA_SUCCESS;
    Vgpu__Cuda__VgpuLaneSetContextRequest request = VGPU__CUDA__VGPU_LANE_SET_CONTEXT_REQUEST__INIT;
    request.id = lane->context = call->thread->current;
    uint8_t bytes[16];
    struct vgpu_outgoing frame = {.method = VGPU__CUDA__METHOD__METHOD_vgpuLaneSetContext,
                                  .message = bytes,
                                  .message_size = protobuf_c_message_pack(&request.base, bytes)};
    call->cost.bytes_sent += VGPU_FRAME_HEADER_BYTES + frame.message_size;
    return vgpu_session_post(&host->session, lane, &frame) == VGPU_OK ? CUDA_SUCCESS
                                                                      : VGPU_SESSION_LOST;
}

/* Consumes what the call had set aside for this message. */
static CUresult make_frame(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request,
                           struct vgpu_step *step, struct vgpu_outgoing *frame)
{
    *frame = (struct vgpu_outgoing){.method = method,
                                    .bulk = call->bulk,
                                    .bulk_size = call->bulk_size,
                                    .is_lent = call->lends_bulk,
                                    .queued = step ? vgpu_completion_queued : NULL,
                                    .argument = step};
    call->bulk_size = 0;
    call->lends_bulk = false;
    call->must_wait = call->takes_null = call->cannot_fail = call->uncacheable = call->drains =
        false;
    frame->message = vgpu_fast_path_serialize(&call->coder, method, request, &frame->message_size);
    return call->coder.error;
}

static void count_sent(struct vgpu_call *call, const struct vgpu_outgoing *frame)
{
    call->cost.bytes_sent += VGPU_FRAME_HEADER_BYTES + frame->message_size + frame->bulk_size;
}

static CUresult parse_reply(struct vgpu_call *call, const ProtobufCMessageDescriptor *type,
                            const void *bytes, size_t size, const ProtobufCMessage **reply)
{
    *reply = vgpu_fast_path_parse(&call->coder, 0, type, bytes, size);
    if (!*reply) {
        vgpu_session_fail(&call->host->session, VGPU_PROTOCOL);
        return VGPU_SESSION_LOST;
    }
    /* Every reply's first field is its result. */
    CUresult result;
    memcpy(&result, (const char *)*reply + type->fields[0].offset, sizeof result);
    return result;
}

static CUresult round_trip(struct vgpu_host *host, struct vgpu_lane *lane,
                           struct vgpu_outgoing *frame)
{
    uint64_t sent_before = host->session.channel.bytes_sent;
    if (vgpu_session_exchange(&host->session, lane, frame) != VGPU_OK)
        return VGPU_SESSION_LOST;
    atomic_store_explicit(&host->bytes_passed, sent_before, memory_order_relaxed);
    return CUDA_SUCCESS;
}

static CUresult exchange(struct vgpu_call *call, struct vgpu_outgoing *frame,
                         const ProtobufCMessageDescriptor *type, const ProtobufCMessage **reply)
{
    /* Its stream is stopped until it returns, so the wait might never end. */
    if (call->thread->in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    struct vgpu_lane *lane;
    VGPU_CUDA_TRY(vgpu_deferred_frees_free_all(call));
    VGPU_CUDA_TRY(enter_lane(call, &lane));
    size_t wanted = call->sink_size;
    call->sink_size = 0;
    lane->sink = call->sink;
    lane->sink_left = wanted;
    lane->is_tentative = call->is_tentative;
    count_sent(call, frame);
    call->cost.round_trips++;
    int64_t began = vgpu_stats_are_kept() ? vgpu_now() : 0;
    VGPU_CUDA_TRY(round_trip(call->host, lane, frame));
    if (began)
        call->cost.waited += vgpu_now() - began;
    call->cost.bytes_received +=
        VGPU_FRAME_HEADER_BYTES + lane->reply_size + (wanted - lane->sink_left);
    CUresult result = parse_reply(call, type, lane->reply, lane->reply_size, reply);
    if (result == CUDA_SUCCESS && lane->sink_left) {
        vgpu_session_fail(&call->host->session, VGPU_PROTOCOL);
        return VGPU_SESSION_LOST;
    }
    if (result == CUDA_ERROR_NOT_SUPPORTED)
        vgpu_log(VGPU_LOG_WARN, "%s: the host or its driver does not support this call as made",
                 call->coder.name);
    return result == CUDA_SUCCESS ? result : vgpu_context_note_error(call, result);
}

CUresult vgpu_call_wait(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request,
                        const ProtobufCMessageDescriptor *type, const ProtobufCMessage **reply)
{
    struct vgpu_step step;
    struct vgpu_outgoing frame;
    vgpu_completion_prepare(call, method, false, &step);
    VGPU_CUDA_TRY(make_frame(call, method, request, &step, &frame));
    if (vgpu_completion_answers(call, &step))
        return CUDA_SUCCESS;
    CUresult result = exchange(call, &frame, type, reply);
    vgpu_completion_replied(&step, result);
    return result;
}

/* A captured call has errors of its own, and rules for which thread makes it. */
static bool may_post(struct vgpu_call *call)
{
    if (call->must_wait || vgpu_process.settings.sync)
        return false;
    struct vgpu_host *host = vgpu_call_host(call);
    return call->cannot_fail ||
           (vgpu_context_is_sound(call->thread->current) && !host->open_captures);
}

/* The worker reads past a blocked call while a stream waits for this process, and keeps all that it
 * passes. A callback must not wait, and should make no calls. */
static bool could_overfill_backlog(struct vgpu_call *call)
{
    const struct vgpu_host *host = vgpu_call_host(call);
    return host->callbacks.pending_count && !call->thread->in_callback &&
           host->session.channel.bytes_sent > host->bytes_passed + VGPU_BACKLOG_WINDOW;
}

/* Not through `exchange`, since the caller may be sending the deferred frees. */
CUresult vgpu_call_barrier(struct vgpu_call *call)
{
    struct vgpu_host *host = vgpu_call_host(call);
    struct vgpu_lane *lane = vgpu_thread_lane(call->thread, host);
    if (!lane || call->thread->in_callback)
        return lane ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_OUT_OF_MEMORY;
    disable_cancelling(call);
    struct vgpu_outgoing frame = {.method = VGPU__CUDA__METHOD__METHOD_vgpuBarrier};
    count_sent(call, &frame);
    call->cost.round_trips++;
    return round_trip(host, lane, &frame);
}

static CUresult send_posted(struct vgpu_call *call, struct vgpu_lane *lane,
                            struct vgpu_outgoing *frame, size_t mark)
{
    count_sent(call, frame);
    call->cost.posts++;
    vgpu_status status = vgpu_session_post(&call->host->session, lane, frame);
    vgpu_arena_rewind(&call->thread->arena, mark);
    return status == VGPU_OK ? CUDA_SUCCESS : VGPU_SESSION_LOST;
}

/* It needs no context, and waits for nothing but room in the channel. */
CUresult vgpu_call_overtake(struct vgpu_call *call, uint16_t method,
                            const ProtobufCMessage *request)
{
    size_t mark = call->thread->arena.used;
    struct vgpu_outgoing frame;
    struct vgpu_lane *lane = vgpu_thread_lane(call->thread, vgpu_call_host(call));
    VGPU_CUDA_TRY(make_frame(call, method, request, NULL, &frame));
    disable_cancelling(call);
    return lane ? send_posted(call, lane, &frame, mark) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_call_post(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request)
{
    if (!may_post(call)) {
        const ProtobufCMessage *reply;
        return vgpu_call_wait(call, method, request, &vgpu__cuda__status__descriptor, &reply);
    }
    if (could_overfill_backlog(call))
        VGPU_CUDA_TRY(vgpu_call_barrier(call));
    size_t mark = call->thread->arena.used;
    struct vgpu_outgoing frame;
    struct vgpu_lane *lane;
    struct vgpu_step step;
    vgpu_completion_prepare(call, method, true, &step);
    VGPU_CUDA_TRY(make_frame(call, method, request, &step, &frame));
    if (step.records || method == VGPU__CUDA__METHOD__METHOD_cuStreamDestroy)
        VGPU_CUDA_TRY(vgpu_deferred_frees_free_all(call));
    VGPU_CUDA_TRY(enter_lane(call, &lane));
    VGPU_CUDA_TRY(send_posted(call, lane, &frame, mark));
    return step.is_withdrawn ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult vgpu_call_cached(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request,
                          const ProtobufCMessageDescriptor *type, const ProtobufCMessage **reply)
{
    uint64_t context = call->thread->current;
    if (call->uncacheable || vgpu_process.settings.sync ||
        (context && !vgpu_context_is_sound(context)))
        return vgpu_call_wait(call, method, request, type, reply);
    struct vgpu_outgoing frame;
    VGPU_CUDA_TRY(make_frame(call, method, request, NULL, &frame));
    struct vgpu_cache *cache = &vgpu_call_host(call)->cache;
    struct vgpu_question question = {method, context, frame.message, frame.message_size};
    size_t size;
    const void *known = vgpu_cache_get(cache, &question, call->coder.arena, &size);
    if (known) {
        call->cost.cache_hits++;
        return parse_reply(call, type, known, size, reply);
    }
    uint32_t epoch = cache->epoch;
    VGPU_CUDA_TRY(exchange(call, &frame, type, reply));
    const struct vgpu_lane *lane = call->thread->lanes[call->host->index];
    vgpu_cache_put(cache, &question, epoch, lane->reply, lane->reply_size);
    return CUDA_SUCCESS;
}

void vgpu_call_forget(struct vgpu_call *call)
{
    vgpu_cache_clear(&vgpu_call_host(call)->cache);
}

void vgpu_call_end_idle(struct vgpu_call *call)
{
    vgpu_call_host(call)->must_ask = true;
}
