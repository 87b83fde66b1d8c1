#include "stub/cuda/multihost/crossing.h"

#include <sys/random.h>

#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/stream.h"
#include "stub/cuda/core/aim.h"
#include "stub/cuda/multihost/guest.h"
#include "stub/cuda/multihost/harbour.h"

/* One end of a crossing. */
struct half {
    uint64_t context;
    bool is_in_stream; /* of the program's, and not aside in the berth's own */
    CUstream stream;
    CUevent after;
    struct vgpu_rows rows;
    bool is_doubtful; /* only the driver can say whether the rows exist */
    struct vgpu_mooring mooring;
};

static CUresult give_key(struct vgpu_call *call, struct vgpu_host *host)
{
    vgpuToken *secret = &vgpu_process.peer_secret;
    if (!vgpu_process.has_peer_secret && getrandom(secret, sizeof *secret, 0) != sizeof *secret)
        return CUDA_ERROR_OPERATING_SYSTEM;
    vgpu_process.has_peer_secret = true;
    call->host = host;
    if (!host->has_peer_key)
        VGPU_CUDA_TRY(vgpu_wait_vgpuPeerKey(call, secret));
    host->has_peer_key = true;
    return CUDA_SUCCESS;
}

static CUresult tell_of(struct vgpu_call *call, struct vgpu_host *host,
                        const struct vgpu_host *other)
{
    const struct vgpu_connection *far = &other->session.connection;
    call->host = host;
    call->cannot_fail = true;
    host->has_met |= 1U << other->index;
    return vgpu_post_vgpuPeerMeet(call, other->index, far->address, far->session_id,
                                  sizeof far->session_id);
}

/* Each dials the other, since a firewall may let only one of them through. */
static CUresult introduce(struct vgpu_call *call, struct vgpu_host *one, struct vgpu_host *other)
{
    if (one->has_met >> other->index & 1)
        return CUDA_SUCCESS;
    VGPU_CUDA_TRY(give_key(call, one));
    VGPU_CUDA_TRY(give_key(call, other));
    VGPU_CUDA_TRY(tell_of(call, one, other));
    return tell_of(call, other, one);
}

static CUresult moor(struct vgpu_call *call, struct half *half, uint64_t capacity, bool is_wait)
{
    vgpu_aim_at_context(call, half->context);
    half->mooring.host = call->host;
    if (!vgpu_thread_lane(call->thread, call->host))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return vgpu_berth_take(call, capacity, is_wait, &half->mooring.berth);
}

static CUresult send_half(struct vgpu_call *call, const struct half *half, const struct half *far,
                          bool is_sink, uint64_t ticket)
{
    vgpuCrossing plan = {
        half->mooring.berth, far->mooring.host->index, far->mooring.berth, ticket,
        half->rows.address,  half->rows.pitch,         half->rows.width,   half->rows.height};
    vgpu_aim_at_context(call, half->context);
    call->must_wait = half->is_doubtful;
    CUresult result = half->is_in_stream
                          ? vgpu_post_vgpuCrossInStream(call, &plan, is_sink, half->stream)
                      : half->after ? vgpu_post_vgpuCrossAfter(call, &plan, half->after)
                                    : vgpu_post_vgpuCrossAside(call, &plan, is_sink);
    /* Once a worker has the half, it reports its end, even if it refuses it. */
    if (call->coder.error || vgpu_host_is_lost(call->host))
        vgpu_berth_give_back(half->mooring, ticket, result ? result : VGPU_SESSION_LOST);
    else
        vgpu_berth_sent(half->mooring, ticket);
    return result;
}

/* The source goes first, so that one which is refused leaves the target as it was. */
static CUresult send_both(struct vgpu_call *call, const struct half *source,
                          const struct half *sink, const struct vgpu_cut *cut)
{
    uint64_t ticket = ++vgpu_process.last_ticket;
    vgpu_berths_pair(source->mooring, sink->mooring, ticket, cut->size);
    CUresult result =
        cut->size ? introduce(call, source->mooring.host, sink->mooring.host) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = send_half(call, source, sink, false, ticket);
    else
        vgpu_berth_give_back(source->mooring, ticket, result);
    if (result == CUDA_SUCCESS)
        return send_half(call, sink, source, true, ticket);
    vgpu_berth_give_back(sink->mooring, ticket, result);
    return result;
}

/* Every host gets its halves in one order, or two crossings could each wait behind the other. */
static CUresult cross(struct vgpu_call *call, struct half source, struct half sink)
{
    struct vgpu_cut cut;
    uint64_t context = call->thread->current;
    if (!vgpu_cut_init(&cut, source.rows.width, source.rows.height))
        return CUDA_ERROR_INVALID_VALUE;
    if (call->thread->in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    CUresult result = moor(call, &source, cut.capacity, false);
    if (result == CUDA_SUCCESS &&
        (result = moor(call, &sink, cut.capacity, !cut.size)) != CUDA_SUCCESS)
        vgpu_berth_give_back(source.mooring, 0, result);
    if (result == CUDA_SUCCESS) {
        pthread_mutex_lock(&vgpu_process.crossing);
        result = send_both(call, &source, &sink, &cut);
        pthread_mutex_unlock(&vgpu_process.crossing);
    }
    vgpu_aim_at_context(call, context);
    return result;
}

static CUresult refuse(const struct vgpu_call *call, const char *what)
{
    vgpu_log(VGPU_LOG_WARN, "%s: %s can't span two hosts; keep it to the devices of one",
             call->coder.name, what);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult in_stream(struct vgpu_call *call, CUstream stream, struct half *half)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    *half = (struct half){.context = context->base.id, .is_in_stream = true, .stream = stream};
    return vgpu_stream_is_capturing(call, stream) ? refuse(call, "a graph") : CUDA_SUCCESS;
}

CUresult vgpu_cross_event(struct vgpu_call *call, CUstream stream, const struct vgpu_item *event)
{
    struct half sink;
    VGPU_CUDA_TRY(in_stream(call, stream, &sink));
    if (event->event.recording.is_hidden && vgpu_host_of(event->base.id)->open_captures)
        return refuse(call, "a graph");
    return cross(
        call,
        (struct half){.context = event->base.context, .after = vgpu_handle_for(event->base.id)},
        sink);
}

/* Where the operand's device memory is; null for host memory, and for what no host is known to
 * have. */
static struct vgpu_host *device_host(const struct vgpu_operand *operand)
{
    return !operand || vgpu_place_is_hosted(&operand->place) ? NULL : operand->place.host;
}

static CUresult find_context(const struct vgpu_operand *operand, uint64_t *context)
{
    struct vgpu_host *host = operand->place.host;
    const struct vgpu_item *named = vgpu_item_find(VGPU_CONTEXT, operand->context);
    bool is_usable = named && named->context.is_active && vgpu_host_of(operand->context) == host;
    *context = is_usable ? operand->context : vgpu_host_any_context(host);
    return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult leave(struct vgpu_call *call, struct vgpu_detour *detour,
                      const struct vgpu_operand *to, CUstream *stream)
{
    struct half origin, own = {.is_in_stream = true};
    VGPU_CUDA_TRY(in_stream(call, *stream, &origin));
    VGPU_CUDA_TRY(find_context(to, &own.context));
    bool blocks = call->flags & VGPU_CALL_BLOCKING;
    if (blocks)
        VGPU_CUDA_TRY(vgpu_stream_settle(call, *stream));
    *detour = (struct vgpu_detour){origin.context, *stream, NULL};
    vgpu_aim_at_context(call, own.context);
    *stream = CU_STREAM_LEGACY;
    if (blocks)
        return CUDA_SUCCESS;
    if (vgpu_stream_is_legacy(call, detour->stream))
        detour->own = CU_STREAM_LEGACY;
    else
        VGPU_CUDA_TRY(vgpu_cuStreamCreate(call, &detour->own, CU_STREAM_NON_BLOCKING));
    *stream = own.stream = detour->own;
    return cross(call, origin, own);
}

/* On other hosts than its own, managed memory is pinned, and the driver would make a copy between
 * that and host memory synchronous. Returns the operand at whose host it need not be, if any. */
static const struct vgpu_operand *find_managed_abroad(const struct vgpu_host *here,
                                                      const struct vgpu_operand *target,
                                                      const struct vgpu_operand *source)
{
    const struct vgpu_operand *found = NULL;
    for (int i = 0; source && i < 2; i++) {
        const struct vgpu_operand *operand = i ? source : target;
        if (operand->place.kind == VGPU_MANAGED && operand->place.host != here)
            found = operand;
        else if (!vgpu_operand_is_on_host(operand))
            return NULL;
    }
    return found;
}

CUresult vgpu_detour_begin(struct vgpu_call *call, struct vgpu_detour *detour,
                           struct vgpu_operand *target, struct vgpu_operand *source,
                           CUstream *stream)
{
    *detour = (struct vgpu_detour){0};
    if (!vgpu_has_several_hosts())
        return CUDA_SUCCESS;
    struct vgpu_host *here = vgpu_call_host(call), *to = device_host(target),
                     *from = device_host(source);
    const struct vgpu_operand *managed = find_managed_abroad(here, target, source);
    if (to != here && from != here && (to || from))
        VGPU_CUDA_TRY(leave(call, detour, from ? source : target, stream));
    else if (managed && !vgpu_stream_is_capturing(call, *stream))
        VGPU_CUDA_TRY(leave(call, detour, managed, stream));
    /* Between two pieces of host memory, the CPU copies. */
    if (source && vgpu_operand_is_on_host(target) && vgpu_operand_is_on_host(source) &&
        !vgpu_stream_is_capturing(call, *stream))
        return CUDA_SUCCESS;
    VGPU_CUDA_TRY(vgpu_guest_localize(call, &target->place));
    return source ? vgpu_guest_localize(call, &source->place) : CUDA_SUCCESS;
}

CUresult vgpu_detour_end(struct vgpu_call *call, const struct vgpu_detour *detour, CUresult result)
{
    if (!detour->context)
        return result;
    struct half own = {
        .context = call->thread->current, .is_in_stream = true, .stream = detour->own};
    struct half origin = {
        .context = detour->context, .is_in_stream = true, .stream = detour->stream};
    if (result == CUDA_SUCCESS)
        result =
            detour->own ? cross(call, own, origin) : vgpu_stream_settle(call, CU_STREAM_LEGACY);
    if (detour->own && detour->own != CU_STREAM_LEGACY)
        vgpu_cuStreamDestroy(call, detour->own);
    vgpu_aim_at_context(call, detour->context);
    return result;
}

bool vgpu_operands_are_apart(const struct vgpu_call *call, const struct vgpu_operand *target,
                             const struct vgpu_operand *source)
{
    const struct vgpu_host *to = device_host(target), *from = device_host(source);
    return vgpu_has_several_hosts() && ((to && to != call->host) || (from && from != call->host));
}

/* A blocking copy between devices follows, and precedes, the work of both. */
static CUresult settle_context(struct vgpu_call *call, uint64_t context)
{
    uint64_t before = call->thread->current;
    vgpu_aim_at_context(call, context);
    CUresult result = vgpu_stream_settle(call, CU_STREAM_LEGACY);
    vgpu_aim_at_context(call, before);
    return result;
}

static struct half without_bytes(struct half half)
{
    return (struct half){.context = half.context, .is_in_stream = true, .stream = half.stream};
}

CUresult vgpu_cross_copy(struct vgpu_call *call, const struct vgpu_operand *target,
                         const struct vgpu_operand *source, CUstream stream)
{
    if (!target->depth || !source->depth)
        return refuse(call, "a copy to or from an array");
    bool pushes = device_host(source) == call->host, blocks = call->flags & VGPU_CALL_BLOCKING;
    const struct vgpu_operand *here = pushes ? source : target, *there = pushes ? target : source;
    struct half near, far = {.rows = there->rows, .is_doubtful = there->place.kind == VGPU_UNSEEN};
    VGPU_CUDA_TRY(in_stream(call, stream, &near));
    VGPU_CUDA_TRY(find_context(there, &far.context));
    near.rows = here->rows;
    near.is_doubtful = here->place.kind == VGPU_UNSEEN;
    /* CUDA orders a copy between devices in the legacy stream with the work of both. */
    far.is_in_stream = blocks || vgpu_stream_is_legacy(call, stream);
    far.stream = CU_STREAM_LEGACY;
    uint64_t depth = source->depth, height = near.rows.height;
    if (here->slice == near.rows.pitch * height && there->slice == far.rows.pitch * height) {
        near.rows.height = far.rows.height = height * depth;
        depth = 1;
    }
    if (blocks && vgpu_item_find(VGPU_CONTEXT, here->context) && here->context != near.context)
        VGPU_CUDA_TRY(settle_context(call, here->context));
    /* A source that is in a stream doesn't wait to be asked, so it must wait for this one here. */
    if (!pushes && far.is_in_stream)
        VGPU_CUDA_TRY(cross(call, without_bytes(near), without_bytes(far)));
    for (uint64_t z = 0; z < depth; z++) {
        VGPU_CUDA_TRY(pushes ? cross(call, near, far) : cross(call, far, near));
        near.rows.address += here->slice;
        far.rows.address += there->slice;
    }
    return blocks ? vgpu_stream_settle(call, stream) : CUDA_SUCCESS;
}
