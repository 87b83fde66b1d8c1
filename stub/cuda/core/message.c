#include "stub/cuda/core/message.h"

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/wire/fast_path.h"
#include "proto/cuda.pb-c.h"
#include "stub/client/queue.h"
#include "stub/cuda/core/capture_state.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/hooks.h"
#include "stub/cuda/core/step.h"
#include "stub/cuda/core/trace.h"

enum {
    HELD_BYTES_MAX = 8 << 20,
    HELD_BULK_MAX = 16 << 10, /* more is not worth a copy */
};

/* They must reach the host before anything that could tell that they were held back. */
static CUresult send_deferred_frees(struct vgpu_call *call)
{
    const struct vgpu_host *host = vgpu_call_host(call);
    call->thread->lends_lane[host->index] = false;
    return host->deferred_free_count ? vgpu_hooks.send_deferred_frees(call) : CUDA_SUCCESS;
}

/* The thread's lane on the call's host, with the worker told of the current context. */
static CUresult enter_lane(struct vgpu_call *call, struct vgpu_lane **out)
{
    vgpu_call_disable_cancelling(call);
    struct vgpu_host *host = vgpu_call_host(call);
    struct vgpu_lane *given = call->message.send.lane;
    struct vgpu_lane *lane = *out = given ? given : vgpu_thread_lane(call->thread, host);
    if (!lane)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (call->thread->lends_lane[host->index] && lane->context != call->thread->current)
        VGPU_CUDA_TRY(send_deferred_frees(call));
    if (given || lane->context == call->thread->current)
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

static CUresult make_frame(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request,
                           struct vgpu_step *step, struct vgpu_outgoing *frame)
{
    const struct vgpu_send *send = &call->message.send;
    *frame = (struct vgpu_outgoing){.method = method,
                                    .bulk = send->bulk,
                                    .bulk_size = send->bulk_size,
                                    .is_lent = send->lends_bulk,
                                    .holds = call->defers_diff,
                                    .queued = step ? vgpu_completion_queued : NULL,
                                    .argument = step};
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

static size_t held_bytes(const struct vgpu_host *host)
{
    return atomic_load_explicit(&host->session.channel.held_bytes, memory_order_relaxed);
}

static CUresult round_trip(struct vgpu_call *call, struct vgpu_lane *lane,
                           struct vgpu_outgoing *frame)
{
    struct vgpu_host *host = call->host;
    if (call->defers_diff || held_bytes(host))
        VGPU_CUDA_TRY(vgpu_hooks.release_held(call));
    frame->holds = call->defers_diff = false;
    uint64_t sent_before = host->session.channel.bytes_sent;
    if (vgpu_session_exchange(&host->session, lane, frame) != VGPU_OK)
        return VGPU_SESSION_LOST;
    atomic_store_explicit(&host->bytes_passed, sent_before, memory_order_relaxed);
    if (call->uses_twins)
        vgpu_hooks.note_twin_work(call);
    return CUDA_SUCCESS;
}

/* The host keeps the call's place, and this thread sleeps here between tries, where a signal can
 * end the wait. The lane then has the last reply. */
static CUresult wait_for_device(struct vgpu_call *call, struct vgpu_lane *lane,
                                struct vgpu_outgoing *frame)
{
    int64_t deadline = vgpu_now() + vgpu_process.settings.wait * VGPU_SECOND;
    bool was_interrupted = false;
    while (lane->is_queued && vgpu_now() < deadline && !(was_interrupted = !vgpu_wait_pause())) {
        lane->is_queued = false;
        VGPU_CUDA_TRY(round_trip(call, lane, frame));
    }
    lane->place = 0;
    if (!lane->is_queued)
        return CUDA_SUCCESS;
    lane->is_queued = false;
    vgpu_log(VGPU_LOG_ERROR, "%s: %s", call->coder.name,
             was_interrupted
                 ? "a signal ended the wait for a device"
                 : "the device had no room within VGPU_WAIT; raise that, or try again later");
    struct vgpu_outgoing leave = {.method = VGPU__CUDA__METHOD__METHOD_vgpuLeaveQueue};
    return vgpu_session_post(&call->host->session, lane, &leave) == VGPU_OK ? CUDA_SUCCESS
                                                                            : VGPU_SESSION_LOST;
}

static void count_wait(struct vgpu_call *call, int64_t began)
{
    call->cost.waited += vgpu_now() - began;
    if (call->thread->outermost) /* it is one of the program's threads */
        vgpu_trace_add_since(began, "wait for the host", "wait");
}

static CUresult exchange(struct vgpu_call *call, struct vgpu_outgoing *frame,
                         const ProtobufCMessageDescriptor *type, const ProtobufCMessage **reply)
{
    /* Its stream is stopped until it returns, so the wait might never end. */
    if (call->thread->in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    struct vgpu_lane *lane;
    VGPU_CUDA_TRY(send_deferred_frees(call));
    VGPU_CUDA_TRY(enter_lane(call, &lane));
    size_t wanted = call->message.send.sink_size;
    lane->sink = call->message.send.sink;
    lane->sink_left = wanted;
    lane->is_tentative = call->is_tentative;
    count_sent(call, frame);
    call->cost.round_trips++;
    int64_t began = vgpu_stats_are_kept() ? vgpu_now() : 0;
    VGPU_CUDA_TRY(round_trip(call, lane, frame));
    if (lane->is_queued)
        VGPU_CUDA_TRY(wait_for_device(call, lane, frame));
    if (began)
        count_wait(call, began);
    call->cost.bytes_received +=
        VGPU_FRAME_HEADER_BYTES + lane->reply_size + (wanted - lane->sink_left);
    CUresult result = parse_reply(call, type, lane->reply, lane->reply_size, reply);
    if (result == CUDA_SUCCESS && lane->sink_left) {
        vgpu_session_fail(&call->host->session, VGPU_PROTOCOL);
        return VGPU_SESSION_LOST;
    }
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY &&
        result != CUDA_ERROR_NOT_FOUND && result != CUDA_ERROR_FILE_NOT_FOUND)
        vgpu_captures_doubt(call->host);
    if (result == CUDA_ERROR_NOT_SUPPORTED)
        vgpu_log(VGPU_LOG_WARN, "%s: the host or its driver does not support this call as made",
                 call->coder.name);
    return result == CUDA_SUCCESS ? result : vgpu_context_note_error(call, result);
}

static CUresult hold_late_reads(struct vgpu_call *call, const struct vgpu_step *step)
{
    bool may_release = call->host->late_reads && step->works && !call->is_download &&
                       (step->effect == VGPU_EFFECT_WORK || step->effect == VGPU_EFFECT_JOIN ||
                        step->effect == VGPU_EFFECT_OPEN_WAIT);
    return may_release ? vgpu_hooks.hold_late_reads(call, step->stream_key) : CUDA_SUCCESS;
}

CUresult vgpu_message_wait(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request,
                           const ProtobufCMessageDescriptor *type, const ProtobufCMessage **reply)
{
    struct vgpu_step step;
    struct vgpu_outgoing frame;
    vgpu_step_init(call, false, &step);
    VGPU_CUDA_TRY(make_frame(call, method, request, &step, &frame));
    if (vgpu_step_is_answered(call, &step))
        return CUDA_SUCCESS;
    VGPU_CUDA_TRY(hold_late_reads(call, &step));
    /* With several hosts, a transfer may write a twin in no stream that this host knows. */
    if (vgpu_step_can_tell(call, &step) && !vgpu_has_several_hosts())
        step.frame_flags = &frame.flags;
    unsigned moves = call->host->flag_moves;
    CUresult result = exchange(call, &frame, type, reply);
    if (result == CUDA_SUCCESS && step.asked && (moves % 2 || moves != call->host->flag_moves))
        result = vgpu_hooks.fetch_flags(call);
    if (result == CUDA_SUCCESS && (step.asked || call->message.send.sink) &&
        call->host->has_conflict)
        result = CUDA_ERROR_NOT_SUPPORTED;
    vgpu_step_replied(&step, result);
    return result;
}

/* Most calls have rules for which thread may make them then, and the worker runs a posted one on
 * any.
 */
static bool may_post_in_capture(struct vgpu_call *call)
{
    struct vgpu_message *message = &call->message;
    if (!message->send.in_capture || !vgpu_capture_is_known(call, message->stream))
        return false;
    message->send.in_graph |= vgpu_capture_of(call, message->stream) != NULL;
    return true;
}

static bool may_post(struct vgpu_call *call)
{
    if (call->message.send.must_wait || vgpu_process.settings.sync)
        return false;
    struct vgpu_host *host = vgpu_call_host(call);
    return call->message.send.always_posted ||
           (vgpu_context_is_sound(call->thread->current) &&
            (!host->open_captures || may_post_in_capture(call)));
}

/* A barrier empties the link, so it must come seldom. */
static size_t backlog_window(const struct vgpu_host *host)
{
    size_t window = 4 * vgpu_session_send_window(&host->session);
    return VGPU_MIN(VGPU_MAX(window, VGPU_BACKLOG_WINDOW), VGPU_BACKLOG_WINDOW_MAX);
}

/* The worker reads past a blocked call while a stream waits for this process, and keeps all that it
 * passes. A callback must not wait, and should make no calls. */
static bool could_overfill_backlog(struct vgpu_call *call)
{
    const struct vgpu_host *host = vgpu_call_host(call);
    return (host->pending_callbacks || host->late_reads || host->unconfirmed_bytes) &&
           !call->thread->in_callback &&
           host->session.channel.bytes_sent > host->bytes_passed + backlog_window(host);
}

/* Not through `exchange`, since the caller may be sending the deferred frees. */
CUresult vgpu_message_barrier(struct vgpu_call *call)
{
    struct vgpu_host *host = vgpu_call_host(call);
    struct vgpu_lane *lane = vgpu_thread_lane(call->thread, host);
    if (!lane || call->thread->in_callback)
        return lane ? CUDA_ERROR_NOT_PERMITTED : CUDA_ERROR_OUT_OF_MEMORY;
    vgpu_call_disable_cancelling(call);
    struct vgpu_outgoing frame = {.method = VGPU__CUDA__METHOD__METHOD_vgpuBarrier};
    count_sent(call, &frame);
    call->cost.round_trips++;
    int64_t began = vgpu_stats_are_kept() ? vgpu_now() : 0;
    VGPU_CUDA_TRY(round_trip(call, lane, &frame));
    if (began)
        count_wait(call, began);
    return CUDA_SUCCESS;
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
CUresult vgpu_message_overtake(struct vgpu_call *call, uint16_t method,
                               const ProtobufCMessage *request)
{
    size_t mark = call->thread->arena.used;
    struct vgpu_outgoing frame;
    struct vgpu_lane *lane = vgpu_thread_lane(call->thread, vgpu_call_host(call));
    VGPU_CUDA_TRY(make_frame(call, method, request, NULL, &frame));
    frame.overtakes = true;
    vgpu_call_disable_cancelling(call);
    return lane ? send_posted(call, lane, &frame, mark) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_message_post(struct vgpu_call *call, uint16_t method, const ProtobufCMessage *request)
{
    if (!may_post(call)) {
        const ProtobufCMessage *reply;
        return vgpu_message_wait(call, method, request, &vgpu__cuda__status__descriptor, &reply);
    }
    if (could_overfill_backlog(call))
        VGPU_CUDA_TRY(vgpu_message_barrier(call));
    size_t mark = call->thread->arena.used;
    struct vgpu_outgoing frame;
    struct vgpu_lane *lane;
    struct vgpu_step step;
    vgpu_step_init(call, true, &step);
    VGPU_CUDA_TRY(make_frame(call, method, request, &step, &frame));
    frame.flags = call->message.send.in_graph ? VGPU_FRAME_IN_GRAPH : 0;
    if (step.effect == VGPU_EFFECT_RECORD || step.effect == VGPU_EFFECT_DESTROY)
        VGPU_CUDA_TRY(send_deferred_frees(call));
    VGPU_CUDA_TRY(hold_late_reads(call, &step));
    VGPU_CUDA_TRY(enter_lane(call, &lane));
    size_t held = held_bytes(call->host);
    if (held && (held > HELD_BYTES_MAX || frame.bulk_size > HELD_BULK_MAX))
        VGPU_CUDA_TRY(vgpu_hooks.release_held(call));
    VGPU_CUDA_TRY(send_posted(call, lane, &frame, mark));
    if (call->uses_twins)
        vgpu_hooks.note_twin_work(call);
    return step.is_withdrawn ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult vgpu_message_cached(struct vgpu_call *call, uint16_t method,
                             const ProtobufCMessage *request,
                             const ProtobufCMessageDescriptor *type, const ProtobufCMessage **reply)
{
    uint64_t context = call->thread->current;
    if (call->message.is_uncacheable || vgpu_process.settings.sync ||
        (context && !vgpu_context_is_sound(context)))
        return vgpu_message_wait(call, method, request, type, reply);
    struct vgpu_outgoing frame;
    VGPU_CUDA_TRY(make_frame(call, method, request, NULL, &frame));
    struct vgpu_cache *cache = &vgpu_call_host(call)->cache;
    struct vgpu_question question = {method, context, 0, frame.message, frame.message_size};
    if (call->message.code) {
        unsigned family = call->message.code->code.family;
        question.settings = (uint64_t)family << 32 | vgpu_cache_version(cache, family);
    }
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

bool vgpu_stream_is_idle(struct vgpu_call *call, CUstream stream)
{
    struct vgpu_step step;
    vgpu_step_init_for_stream(call, stream, &step);
    return vgpu_step_can_tell(call, &step) && vgpu_completion_context_is_idle(&step);
}

bool vgpu_stream_cannot_block(struct vgpu_call *call, CUstream stream)
{
    struct vgpu_step step;
    vgpu_step_init_for_stream(call, stream, &step);
    step.waits_are_known = vgpu_host_waits_are_known(call->host);
    return step.stream && vgpu_step_can_tell(call, &step) && vgpu_completion_cannot_block(&step);
}

bool vgpu_release_may_be_posted(struct vgpu_call *call)
{
    const struct vgpu_host *host = vgpu_call_host(call);
    return !host->twin_work.contexts && vgpu_host_waits_are_known(host) &&
           !vgpu_context_may_owe_output(call->thread->current);
}
