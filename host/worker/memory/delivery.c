#include "host/worker/memory/delivery.h"

#include <stdlib.h>

#include "codec/cuda/changes.h"
#include "host/worker/core/context.h"
#include "host/worker/core/handles.h"
#include "host/worker/memory/memory.h"
#include "host/worker/memory/pusher.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

struct vgpu_delivery {
    TAILQ_ENTRY(vgpu_delivery) link;
    uint64_t serial, ticket;
    CUdeviceptr address;
    size_t pitch, width, height, extent;
    uint64_t context, stream;
    unsigned slot;          /* among every context's words, which no other has meanwhile */
    _Atomic uint32_t *word; /* that its stream sets; null if it never will */
    bool has_bytes;         /* its stream has got to it */
    bool is_eager;
    size_t row, done; /* how far sending has got */
};

/* One reply's walk through the list, which may change whenever a piece is on its way. */
struct walk {
    uint64_t stream; /* zero for all */
    uint64_t horizon, passed, last;
    uint64_t stalled_stream;
};

static bool take_slot(struct vgpu_session *session, unsigned *slot)
{
    pthread_mutex_lock(&session->twin_lock);
    unsigned group = 0;
    while (group < VGPU_COUNT(session->slots_in_use) && !~session->slots_in_use[group])
        group++;
    bool is_free = group < VGPU_COUNT(session->slots_in_use);
    if (is_free) {
        *slot = 64 * group + (unsigned)__builtin_ctzll(~session->slots_in_use[group]);
        session->slots_in_use[group] |= UINT64_C(1) << *slot % 64;
    }
    pthread_mutex_unlock(&session->twin_lock);
    return is_free;
}

static CUresult watch(struct vgpu_job *job, struct vgpu_delivery *delivery, CUstream stream)
{
    uint64_t extent;
    if (!vgpu_rows_extent(delivery->pitch, delivery->width, delivery->height, &extent) ||
        (delivery->height > 1 && delivery->pitch < delivery->width) || !extent)
        return CUDA_ERROR_INVALID_VALUE;
    delivery->extent = extent;
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, delivery->context, &context));
    struct vgpu_context_pages *pages = context->pages;
    if (!pages)
        return CUDA_ERROR_OUT_OF_MEMORY;
    _Atomic uint32_t *word = &pages->delivered[delivery->slot];
    *word = false;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuStreamWriteValue32(stream, (uintptr_t)word, true, 0)));
    VGPU_CUDA_TRY(vgpu_context_enter(job, delivery->context, &context));
    delivery->word = context->pages == pages ? word : NULL;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTwinPublish(struct vgpu_job *job, CUdeviceptr address, size_t pitch,
                                    size_t width, size_t height, CUstream stream, uint64_t ticket,
                                    int eagerly)
{
    struct vgpu_session *session = job->session;
    struct vgpu_delivery *delivery = malloc(sizeof *delivery);
    if (!delivery)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *delivery = (struct vgpu_delivery){.ticket = ticket,
                                       .address = address,
                                       .pitch = pitch,
                                       .width = width,
                                       .height = height,
                                       .context = job->stream_context,
                                       .stream = job->stream};
    if (!take_slot(session, &delivery->slot)) {
        free(delivery);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUresult result = watch(job, delivery, stream);
    pthread_mutex_lock(&session->twin_lock);
    /* Listed even if it can't be watched, so that the stub gets its ticket back. */
    TAILQ_INSERT_TAIL(&session->deliveries, delivery, link);
    delivery->serial = ++session->delivery_serial;
    session->delivery_count++;
    delivery->is_eager = eagerly;
    if (eagerly)
        vgpu_pusher_wake(session);
    pthread_mutex_unlock(&session->twin_lock);
    return result;
}

void vgpu_deliveries_note(struct vgpu_job *job, CUresult result)
{
    struct vgpu_session *session = job->session;
    struct vgpu_handle *event = vgpu_handle_find(job, job->event);
    bool links = job->names_legacy_stream;
    switch (job->frame->method) {
    case VGPU__CUDA__METHOD__METHOD_cuEventRecord:
    case VGPU__CUDA__METHOD__METHOD_cuEventRecordWithFlags:
        if (event && result == CUDA_SUCCESS)
            event->recorded_in = job->stream;
        break;
    case VGPU__CUDA__METHOD__METHOD_cuCtxRecordEvent:
    case VGPU__CUDA__METHOD__METHOD_cuGreenCtxRecordEvent:
        if (event)
            event->recorded_in = 0;
        links = true;
        break;
    case VGPU__CUDA__METHOD__METHOD_cuEventCreate:
    case VGPU__CUDA__METHOD__METHOD_cuEventElapsedTime:
    case VGPU__CUDA__METHOD__METHOD_cuEventQuery:
    case VGPU__CUDA__METHOD__METHOD_cuEventSynchronize:
        break;
    /* These can wait for work that is queued after them. */
    case VGPU__CUDA__METHOD__METHOD_cuStreamWaitValue32:
    case VGPU__CUDA__METHOD__METHOD_cuStreamWaitValue64:
    case VGPU__CUDA__METHOD__METHOD_cuStreamBatchMemOp:
    case VGPU__CUDA__METHOD__METHOD_cuGraphAddBatchMemOpNode:
    /* Through these, streams can be linked by way of another process. */
    case VGPU__CUDA__METHOD__METHOD_cuIpcGetEventHandle:
    case VGPU__CUDA__METHOD__METHOD_cuIpcOpenEventHandle:
    case VGPU__CUDA__METHOD__METHOD_cuImportExternalSemaphore:
        session->link_horizon = UINT64_MAX;
        break;
    case VGPU__CUDA__METHOD__METHOD_cuGraphLaunch:
    case VGPU__CUDA__METHOD__METHOD_cuMemAllocAsync:
    case VGPU__CUDA__METHOD__METHOD_cuMemAllocFromPoolAsync:
        links = true;
        break;
    default:
        links |= event != NULL;
    }
    if (links && session->link_horizon < session->delivery_serial)
        session->link_horizon = session->delivery_serial;
}

/* After a fault it never is, and the program gets the driver's sticky error in place of the bytes.
 */
static bool is_ready(struct vgpu_delivery *delivery)
{
    if (delivery->word)
        delivery->has_bytes = *delivery->word;
    return !delivery->word || delivery->has_bytes;
}

static struct vgpu_delivery *next_due(struct vgpu_job *job, struct walk *walk)
{
    struct vgpu_delivery *delivery = TAILQ_FIRST(&job->session->deliveries);
    for (; delivery && delivery->serial <= walk->last; delivery = TAILQ_NEXT(delivery, link)) {
        if (delivery->serial <= walk->passed)
            continue;
        bool is_covered =
            !walk->stream || delivery->stream == walk->stream || delivery->serial <= walk->horizon;
        bool is_behind = delivery->stream && delivery->stream == walk->stalled_stream;
        if (is_covered && !is_behind && is_ready(delivery))
            return delivery;
        if (is_covered)
            walk->stalled_stream = delivery->stream;
        walk->passed = delivery->serial;
    }
    return NULL;
}

/* With the delivery lock held. That keeps pieces in the order in which their bytes were read, and
 * whoever next has it knows that they are in the queue. */
static void send_piece(struct vgpu_job *job, const Vgpu__Cuda__VgpuDeliveryRequest *piece,
                       const void *bytes, size_t size, bool lends)
{
    struct vgpu_session *session = job->session;
    pthread_mutex_unlock(&session->twin_lock);
    if (lends) {
        vgpu_job_lend(job, VGPU__CUDA__METHOD__METHOD_vgpuDelivery, &piece->base, bytes, size);
        vgpu_job_reclaim(job, 1);
        session->delivery_turn++;
    } else if (piece) {
        vgpu_job_send(job, VGPU__CUDA__METHOD__METHOD_vgpuDelivery, &piece->base, bytes, size);
    }
    vgpu_fair_give_way(&session->delivery_lock);
    vgpu_fair_lock(&session->delivery_lock);
    pthread_mutex_lock(&session->twin_lock);
}

/* Later work may be writing these bytes by now, and the twin may have come to be tracked. Its
 * shadow must then get the very bytes that the client gets. With no twin, only the ticket returns.
 */
static void advance(struct vgpu_job *job, struct vgpu_delivery *delivery)
{
    struct vgpu_session *session = job->session;
    Vgpu__Cuda__VgpuDeliveryRequest piece = VGPU__CUDA__VGPU_DELIVERY_REQUEST__INIT;
    piece.ticket = delivery->ticket;
    piece.offset = delivery->row * delivery->pitch + delivery->done;
    const struct vgpu_allocation *twin =
        delivery->has_bytes ? vgpu_memory_find_twin(session, delivery->address, delivery->extent)
                            : NULL;
    size_t size =
        twin && !twin->is_dying ? VGPU_MIN(delivery->width - delivery->done, VGPU_CHUNK_BYTES) : 0;
    unsigned char *bytes = session->delivery_chunks[session->delivery_turn % 2];
    CUdeviceptr address = delivery->address + piece.offset;
    if (size)
        vgpu_changes_copy(bytes, (void *)(uintptr_t)address, size);
    if (size && vgpu_window_holds(twin->shadowed, address, size))
        memcpy(twin->shadow + (address - twin->shadowed.base), bytes, size);
    delivery->done += size;
    if (delivery->done == delivery->width) {
        delivery->done = 0;
        delivery->row++;
    }
    piece.last = !size || delivery->row == delivery->height;
    if (piece.last) {
        TAILQ_REMOVE(&session->deliveries, delivery, link);
        session->delivery_count--;
        session->slots_in_use[delivery->slot / 64] &= ~(UINT64_C(1) << delivery->slot % 64);
        free(delivery);
    }
    /* Elsewhere a second chunk would only crowd the cache. */
    bool lends = size == VGPU_CHUNK_BYTES && vgpu_channel_lends(&session->channel);
    send_piece(job, &piece, bytes, size, lends);
}

/* The list runs from the newest twin to the oldest. */
static const struct vgpu_allocation *tracked_from(const struct vgpu_session *session,
                                                  uint64_t place_in_line)
{
    const struct vgpu_allocation *twin = LIST_FIRST(&session->tracked);
    while (twin && twin->place_in_line > place_in_line)
        twin = LIST_NEXT(twin, tracked);
    return twin;
}

/* Comparing needs `twin_lock`, or the client's own writes could pass for the device's. */
static void deliver_changes(struct vgpu_job *job)
{
    struct vgpu_session *session = job->session;
    Vgpu__Cuda__VgpuDeliveryRequest piece = VGPU__CUDA__VGPU_DELIVERY_REQUEST__INIT;
    piece.masked = true;
    struct vgpu_changes changes;
    size_t next = 0;
    for (const struct vgpu_allocation *twin = LIST_FIRST(&session->tracked); twin;) {
        if (next == twin->shadowed.size || twin->is_dying) {
            twin = LIST_NEXT(twin, tracked);
            next = 0;
            continue;
        }
        piece.ticket = twin->ticket;
        piece.offset = vgpu_changes_find(&changes, (void *)(uintptr_t)twin->shadowed.base,
                                         twin->shadow, &next, twin->shadowed.size);
        /* A long search is cut into steps too, so that other threads get the locks between them. */
        if (!changes.size && next == twin->shadowed.size)
            continue;
        uint64_t place = twin->place_in_line, removals = session->tracked_removals;
        send_piece(job, changes.size ? &piece : NULL, changes.bytes,
                   vgpu_changes_bulk(changes.size), false);
        if (removals != session->tracked_removals) {
            twin = tracked_from(session, place);
            next = twin && twin->place_in_line == place ? next : 0;
        }
    }
}

/* False if there is nothing to send, or being sent. Downloads that are published from now on can't
 * be what this reply proves complete. */
static bool begin(struct vgpu_session *session, struct walk *walk)
{
    pthread_mutex_lock(&session->twin_lock);
    bool has_any =
        !TAILQ_EMPTY(&session->deliveries) || !LIST_EMPTY(&session->tracked) || session->deliverers;
    session->deliverers += has_any;
    walk->last = session->delivery_serial;
    pthread_mutex_unlock(&session->twin_lock);
    return has_any;
}

/* After `begin`, without the session's lock. */
static void deliver(struct vgpu_job *job, struct walk *walk, bool with_changes)
{
    struct vgpu_session *session = job->session;
    vgpu_fair_lock(&session->delivery_lock);
    pthread_mutex_lock(&session->twin_lock);
    unsigned first_turn = session->delivery_turn;
    for (struct vgpu_delivery *due; (due = next_due(job, walk));)
        advance(job, due);
    if (with_changes)
        deliver_changes(job);
    session->deliverers--;
    pthread_mutex_unlock(&session->twin_lock);
    /* Only this side's calls move a loan on, and this thread may be about to sleep. */
    if (session->delivery_turn != first_turn)
        vgpu_job_reclaim(job, 0);
    vgpu_fair_unlock(&session->delivery_lock);
}

static void deliver_away(struct vgpu_job *job, uint64_t stream)
{
    struct walk walk = {.stream = stream, .horizon = job->session->link_horizon};
    if (!begin(job->session, &walk))
        return;
    vgpu_job_leave(job);
    deliver(job, &walk, true);
    vgpu_job_return(job);
}

void vgpu_deliver_proven(struct vgpu_job *job)
{
    const struct vgpu_handle *event = vgpu_handle_find(job, job->event);
    bool names_two = job->frame->method == VGPU__CUDA__METHOD__METHOD_cuEventElapsedTime;
    deliver_away(job, names_two ? 0 : event ? event->recorded_in : job->stream);
}

void vgpu_deliver_all(struct vgpu_job *job)
{
    deliver_away(job, 0);
}

void vgpu_deliver_all_unlocked(struct vgpu_job *job)
{
    struct walk walk = {0};
    if (begin(job->session, &walk))
        deliver(job, &walk, true);
}

void vgpu_deliver_ready(struct vgpu_job *job)
{
    struct walk walk = {0};
    if (begin(job->session, &walk))
        deliver(job, &walk, false);
}

bool vgpu_deliveries_have_eager(const struct vgpu_session *session)
{
    const struct vgpu_delivery *delivery = TAILQ_FIRST(&session->deliveries);
    while (delivery && !delivery->is_eager)
        delivery = TAILQ_NEXT(delivery, link);
    return delivery;
}

bool vgpu_deliveries_depend_on(struct vgpu_session *session, uint64_t context)
{
    pthread_mutex_lock(&session->twin_lock);
    const struct vgpu_delivery *delivery = TAILQ_FIRST(&session->deliveries);
    while (delivery && delivery->context != context)
        delivery = TAILQ_NEXT(delivery, link);
    const struct vgpu_allocation *twin = LIST_FIRST(&session->tracked);
    while (twin && twin->context == context)
        twin = LIST_NEXT(twin, tracked);
    pthread_mutex_unlock(&session->twin_lock);
    return delivery || twin;
}

void vgpu_deliveries_forget_context(struct vgpu_session *session, uint64_t context)
{
    struct vgpu_delivery *delivery;
    pthread_mutex_lock(&session->twin_lock);
    TAILQ_FOREACH (delivery, &session->deliveries, link) {
        if (delivery->context == context && delivery->word) {
            delivery->has_bytes = *delivery->word;
            delivery->word = NULL;
        }
    }
    pthread_mutex_unlock(&session->twin_lock);
}
