#include "stub/cuda/multihost/transfer.h"

#include <sys/random.h>

#include "codec/base/log.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/multihost/remote_twin.h"
#include "stub/cuda/multihost/transfer_relay.h"

/* One end of a transfer. */
struct endpoint {
    uint64_t context;
    bool is_in_stream; /* of the program's, and not aside in the slot's own */
    CUstream stream;
    CUevent after;
    struct vgpu_rows rows;
    bool is_unseen; /* only the driver can say whether the rows exist */
    struct vgpu_transfer_slot_id slot_id;
};

/* The lock is held while sending, so that every host gets its endpoints in one order. */
static struct {
    pthread_mutex_t lock;
    uint64_t last_ticket;
    bool has_link_secret;
    vgpuToken link_secret;
    bool has_link_key[VGPU_HOST_MAX];
    unsigned linked[VGPU_HOST_MAX]; /* bit N for host N */
} transfers = {.lock = PTHREAD_MUTEX_INITIALIZER};

static CUresult give_key(struct vgpu_call *call, struct vgpu_host *host)
{
    vgpuToken *secret = &transfers.link_secret;
    if (!transfers.has_link_secret && getrandom(secret, sizeof *secret, 0) != sizeof *secret)
        return CUDA_ERROR_OPERATING_SYSTEM;
    transfers.has_link_secret = true;
    call->host = host;
    if (!transfers.has_link_key[host->index])
        VGPU_CUDA_TRY(vgpu_wait_vgpuHostLinkKey(call, secret));
    transfers.has_link_key[host->index] = true;
    return CUDA_SUCCESS;
}

static CUresult open_link(struct vgpu_call *call, struct vgpu_host *host,
                          const struct vgpu_host *other)
{
    const struct vgpu_connection *far = &other->session.connection;
    call->host = host;
    transfers.linked[host->index] |= 1U << other->index;
    return vgpu_post_vgpuHostLinkOpen(call, other->index, far->address, far->session_id,
                                      sizeof far->session_id);
}

/* Each dials the other, since a firewall may let only one of them through. */
static CUresult link_hosts(struct vgpu_call *call, struct vgpu_host *one, struct vgpu_host *other)
{
    if (transfers.linked[one->index] >> other->index & 1)
        return CUDA_SUCCESS;
    VGPU_CUDA_TRY(give_key(call, one));
    VGPU_CUDA_TRY(give_key(call, other));
    VGPU_CUDA_TRY(open_link(call, one, other));
    return open_link(call, other, one);
}

static CUresult take_slot(struct vgpu_call *call, struct endpoint *endpoint, uint64_t capacity,
                          bool is_wait)
{
    vgpu_route_by_context(call, endpoint->context);
    endpoint->slot_id.host = call->host;
    if (!vgpu_thread_lane(call->thread, call->host))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return vgpu_transfer_slot_take(call, capacity, is_wait, &endpoint->slot_id.slot);
}

static CUresult send_endpoint(struct vgpu_call *call, const struct endpoint *endpoint,
                              const struct endpoint *far, bool is_sink, uint64_t ticket)
{
    vgpuTransfer plan = {endpoint->slot_id.slot, far->slot_id.host->index,
                         far->slot_id.slot,      ticket,
                         endpoint->rows.address, endpoint->rows.pitch,
                         endpoint->rows.width,   endpoint->rows.height};
    vgpu_route_by_context(call, endpoint->context);
    struct vgpu_send send = {.must_wait = endpoint->is_unseen};
    CUresult result =
        endpoint->is_in_stream
            ? vgpu_post_vgpuTransferInStream(call, &plan, is_sink, endpoint->stream, send)
        : endpoint->after ? vgpu_post_vgpuTransferAfter(call, &plan, endpoint->after)
                          : vgpu_post_vgpuTransferAside(call, &plan, is_sink, send);
    /* Once a worker has the endpoint, it reports its end, even if it refuses it. */
    if (call->coder.error || vgpu_host_is_lost(call->host))
        vgpu_transfer_slot_give_back(endpoint->slot_id, ticket,
                                     result ? result : VGPU_SESSION_LOST);
    else
        vgpu_transfer_slot_sent(endpoint->slot_id, ticket);
    return result;
}

/* The source goes first, so that one which is refused leaves the target as it was. */
static CUresult send_both(struct vgpu_call *call, const struct endpoint *source,
                          const struct endpoint *sink, const struct vgpu_chunking *chunking)
{
    uint64_t ticket = ++transfers.last_ticket;
    vgpu_transfer_slots_pair(source->slot_id, sink->slot_id, ticket, chunking->size);
    CUresult result =
        chunking->size ? link_hosts(call, source->slot_id.host, sink->slot_id.host) : CUDA_SUCCESS;
    if (result == CUDA_SUCCESS)
        result = send_endpoint(call, source, sink, false, ticket);
    else
        vgpu_transfer_slot_give_back(source->slot_id, ticket, result);
    if (result == CUDA_SUCCESS)
        return send_endpoint(call, sink, source, true, ticket);
    vgpu_transfer_slot_give_back(sink->slot_id, ticket, result);
    return result;
}

/* Every host gets its endpoints in one order, or two transfers could each wait behind the other. */
static CUresult transfer(struct vgpu_call *call, struct endpoint source, struct endpoint sink)
{
    struct vgpu_chunking chunking;
    uint64_t context = call->thread->current;
    if (!vgpu_chunking_init(&chunking, source.rows.width, source.rows.height))
        return CUDA_ERROR_INVALID_VALUE;
    if (call->thread->in_callback)
        return CUDA_ERROR_NOT_PERMITTED;
    CUresult result = take_slot(call, &source, chunking.capacity, false);
    if (result == CUDA_SUCCESS &&
        (result = take_slot(call, &sink, chunking.capacity, !chunking.size)) != CUDA_SUCCESS)
        vgpu_transfer_slot_give_back(source.slot_id, 0, result);
    if (result == CUDA_SUCCESS) {
        pthread_mutex_lock(&transfers.lock);
        result = send_both(call, &source, &sink, &chunking);
        pthread_mutex_unlock(&transfers.lock);
    }
    vgpu_route_by_context(call, context);
    return result;
}

static CUresult refuse(const struct vgpu_call *call, const char *what)
{
    vgpu_log(VGPU_LOG_WARN, "%s: %s can't span two hosts; keep it to the devices of one",
             call->coder.name, what);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult in_stream(struct vgpu_call *call, CUstream stream, struct endpoint *endpoint)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    *endpoint =
        (struct endpoint){.context = context->base.id, .is_in_stream = true, .stream = stream};
    return vgpu_stream_is_capturing(call, stream) ? refuse(call, "a graph") : CUDA_SUCCESS;
}

CUresult vgpu_transfer_event(struct vgpu_call *call, CUstream stream, const struct vgpu_item *event)
{
    struct endpoint sink;
    VGPU_CUDA_TRY(in_stream(call, stream, &sink));
    if (event->event.recording.is_hidden && vgpu_host_of(event->base.id)->open_captures)
        return refuse(call, "a graph");
    return transfer(
        call,
        (struct endpoint){.context = event->base.context, .after = vgpu_handle_for(event->base.id)},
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

static CUresult move_to_host(struct vgpu_call *call, struct vgpu_redirect *redirect,
                             const struct vgpu_operand *to, CUstream *stream)
{
    struct endpoint origin, own = {.is_in_stream = true};
    VGPU_CUDA_TRY(in_stream(call, *stream, &origin));
    VGPU_CUDA_TRY(find_context(to, &own.context));
    bool blocks = call->flags & VGPU_CALL_BLOCKING;
    if (blocks)
        VGPU_CUDA_TRY(vgpu_stream_synchronize(call, *stream));
    *redirect = (struct vgpu_redirect){origin.context, *stream, NULL};
    vgpu_route_by_context(call, own.context);
    *stream = CU_STREAM_LEGACY;
    if (blocks)
        return CUDA_SUCCESS;
    if (vgpu_stream_is_legacy(call, redirect->stream))
        redirect->own = CU_STREAM_LEGACY;
    else
        VGPU_CUDA_TRY(vgpu_stream_create(call, &redirect->own, CU_STREAM_NON_BLOCKING, 0));
    *stream = own.stream = redirect->own;
    return transfer(call, origin, own);
}

/* On other hosts than its own, managed memory is pinned, and the driver would make a copy between
 * that and host memory synchronous. Returns the operand at whose host it need not be, if any. */
static const struct vgpu_operand *find_managed_foreign(const struct vgpu_host *here,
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

CUresult vgpu_redirect_begin(struct vgpu_call *call, struct vgpu_redirect *redirect,
                             struct vgpu_operand *target, struct vgpu_operand *source,
                             CUstream *stream)
{
    *redirect = (struct vgpu_redirect){0};
    struct vgpu_host *here = vgpu_call_host(call), *to = device_host(target),
                     *from = device_host(source);
    const struct vgpu_operand *managed = find_managed_foreign(here, target, source);
    if (to != here && from != here && (to || from))
        VGPU_CUDA_TRY(move_to_host(call, redirect, from ? source : target, stream));
    else if (managed && !vgpu_stream_is_capturing(call, *stream))
        VGPU_CUDA_TRY(move_to_host(call, redirect, managed, stream));
    /* Between two pieces of host memory, the CPU copies. */
    if (source && vgpu_operand_is_on_host(target) && vgpu_operand_is_on_host(source) &&
        !vgpu_stream_is_capturing(call, *stream))
        return CUDA_SUCCESS;
    VGPU_CUDA_TRY(vgpu_remote_twin_localize(call, &target->place));
    return source ? vgpu_remote_twin_localize(call, &source->place) : CUDA_SUCCESS;
}

CUresult vgpu_redirect_end(struct vgpu_call *call, const struct vgpu_redirect *redirect,
                           CUresult result)
{
    if (!redirect->context)
        return result;
    struct endpoint own = {
        .context = call->thread->current, .is_in_stream = true, .stream = redirect->own};
    struct endpoint origin = {
        .context = redirect->context, .is_in_stream = true, .stream = redirect->stream};
    if (result == CUDA_SUCCESS)
        result = redirect->own ? transfer(call, own, origin)
                               : vgpu_stream_synchronize(call, CU_STREAM_LEGACY);
    if (redirect->own && redirect->own != CU_STREAM_LEGACY)
        vgpu_stream_destroy(call, redirect->own);
    vgpu_route_by_context(call, redirect->context);
    return result;
}

bool vgpu_operands_are_apart(const struct vgpu_call *call, const struct vgpu_operand *target,
                             const struct vgpu_operand *source)
{
    const struct vgpu_host *to = device_host(target), *from = device_host(source);
    return (to && to != call->host) || (from && from != call->host);
}

/* A blocking copy between devices follows, and precedes, the work of both. */
static CUresult synchronize_context(struct vgpu_call *call, uint64_t context)
{
    uint64_t before = call->thread->current;
    vgpu_route_by_context(call, context);
    CUresult result = vgpu_stream_synchronize(call, CU_STREAM_LEGACY);
    vgpu_route_by_context(call, before);
    return result;
}

static struct endpoint without_bytes(struct endpoint endpoint)
{
    return (struct endpoint){
        .context = endpoint.context, .is_in_stream = true, .stream = endpoint.stream};
}

CUresult vgpu_transfer_copy(struct vgpu_call *call, const struct vgpu_operand *target,
                            const struct vgpu_operand *source, CUstream stream)
{
    if (!target->depth || !source->depth)
        return refuse(call, "a copy to or from an array");
    bool pushes = device_host(source) == call->host, blocks = call->flags & VGPU_CALL_BLOCKING;
    const struct vgpu_operand *here = pushes ? source : target, *there = pushes ? target : source;
    struct endpoint near,
        far = {.rows = there->rows, .is_unseen = there->place.kind == VGPU_UNSEEN};
    VGPU_CUDA_TRY(in_stream(call, stream, &near));
    VGPU_CUDA_TRY(find_context(there, &far.context));
    near.rows = here->rows;
    near.is_unseen = here->place.kind == VGPU_UNSEEN;
    /* CUDA orders a copy between devices in the legacy stream with the work of both. */
    far.is_in_stream = blocks || vgpu_stream_is_legacy(call, stream);
    far.stream = CU_STREAM_LEGACY;
    uint64_t depth = source->depth, height = near.rows.height;
    if (here->slice == near.rows.pitch * height && there->slice == far.rows.pitch * height) {
        near.rows.height = far.rows.height = height * depth;
        depth = 1;
    }
    if (blocks && vgpu_item_find(VGPU_CONTEXT, here->context) && here->context != near.context)
        VGPU_CUDA_TRY(synchronize_context(call, here->context));
    /* A source that is in a stream doesn't wait to be asked, so it must wait for this one here. */
    if (!pushes && far.is_in_stream)
        VGPU_CUDA_TRY(transfer(call, without_bytes(near), without_bytes(far)));
    for (uint64_t z = 0; z < depth; z++) {
        VGPU_CUDA_TRY(pushes ? transfer(call, near, far) : transfer(call, far, near));
        near.rows.address += here->slice;
        far.rows.address += there->slice;
    }
    return blocks ? vgpu_stream_synchronize(call, stream) : CUDA_SUCCESS;
}
