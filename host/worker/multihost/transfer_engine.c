#include "host/worker/multihost/transfer_engine.h"

#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "host/worker/memory/write_back.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

void vgpu_transfer_engine_wake(struct vgpu_transfer_engine *engine)
{
    vgpu_poll_wake(&engine->mover);
}

void vgpu_transfer_engine_count_endpoint(struct vgpu_transfer_engine *engine, int change)
{
    engine->busy_count += (unsigned)change;
    vgpu_backlog_count_stream(engine->links.session, change);
    vgpu_words_count(engine->links.session->completion, change);
    if (change > 0)
        vgpu_poll_schedule(&engine->fault_check);
}

static bool take_credit(struct vgpu_transfer_slot *slot, uint64_t link, const vgpuPacket *packet)
{
    struct vgpu_credit *credit = &slot->credit;
    if (packet->offset > packet->limit || packet->limit - packet->offset > VGPU_TRANSFER_WINDOW)
        return false;
    bool is_newer = packet->ticket != credit->ticket ? packet->ticket > credit->ticket
                                                     : packet->attempt >= credit->attempt;
    if (is_newer)
        *credit = (struct vgpu_credit){packet->ticket, packet->offset, packet->limit, link,
                                       packet->attempt};
    return true;
}

static bool take_bytes(struct vgpu_transfer_slot *slot, const vgpuPacket *packet, const void *bytes,
                       size_t size)
{
    struct vgpu_transfer_endpoint *endpoint = &slot->endpoint;
    if (endpoint->plan.ticket != packet->ticket || !endpoint->is_sink || endpoint->is_ended)
        return true;
    if (packet->offset > endpoint->limit || size > endpoint->limit - packet->offset ||
        size > endpoint->chunking.piece - packet->offset % endpoint->chunking.piece)
        return false;
    if (packet->offset != endpoint->moved)
        return true;
    memcpy(vgpu_transfer_slot_bytes(slot, endpoint->moved), bytes, size);
    endpoint->moved += size;
    vgpu_transfer_slot_admit(slot, endpoint->moved == endpoint->chunking.size
                                       ? endpoint->chunking.count
                                       : endpoint->moved / endpoint->chunking.piece);
    return true;
}

bool vgpu_transfer_engine_take(struct vgpu_transfer_engine *engine, uint64_t link,
                               const vgpuPacket *packet, const void *bytes, size_t size)
{
    if (packet->slot >= VGPU_TRANSFER_SLOT_MAX || !packet->ticket)
        return false;
    struct vgpu_transfer_slot *slot = &engine->slots[packet->slot];
    vgpu_transfer_engine_wake(engine);
    return size ? take_bytes(slot, packet, bytes, size) : take_credit(slot, link, packet);
}

CUresult vgpu_serve_vgpuPacketIn(struct vgpu_job *job, const vgpuPacket *packet)
{
    size_t size = job->frame->bulk_size;
    struct vgpu_transfer_engine *engine = job->session->engine;
    if (!packet || !engine || size > VGPU_CHUNK_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_read_bulk(job, job->runner->chunk);
    pthread_mutex_lock(&engine->lock);
    bool is_good =
        vgpu_transfer_engine_take(engine, VGPU_THROUGH_CLIENT, packet, job->runner->chunk, size);
    pthread_mutex_unlock(&engine->lock);
    return is_good ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Without the lock. The lap that is under way may have passed a slot already. */
static CUresult await_whole_lap(struct vgpu_transfer_engine *engine)
{
    pthread_mutex_t *lock = &engine->lock;
    pthread_mutex_lock(lock);
    for (uint64_t end = engine->laps + 2; engine->laps < end;) {
        vgpu_transfer_engine_wake(engine);
        pthread_cond_wait(&engine->has_lapped, lock);
    }
    pthread_mutex_unlock(lock);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuTransferSweep(struct vgpu_job *job)
{
    struct vgpu_transfer_engine *engine = job->session->engine;
    return engine ? VGPU_AWAY(job, await_whole_lap(engine)) : CUDA_SUCCESS;
}

/* Its bytes are the runner's chunk. Releases the engine's lock. */
static void send_packet(struct vgpu_job *job, const struct vgpu_transfer_endpoint *endpoint,
                        vgpuPacket packet, size_t size)
{
    packet.host = endpoint->plan.farHost;
    packet.slot = endpoint->plan.farSlot;
    packet.ticket = endpoint->plan.ticket;
    vgpu_host_links_send(job, endpoint->link, &packet, job->runner->chunk, size);
}

static bool follow_device(struct vgpu_transfer_slot *slot)
{
    struct vgpu_transfer_endpoint *endpoint = &slot->endpoint;
    unsigned before = endpoint->passed, counted = endpoint->mark_count ? slot->pages->progress : 0;
    endpoint->passed = VGPU_MIN(counted, endpoint->mark_count);
    return endpoint->passed != before;
}

static bool grant_credit(struct vgpu_job *job, struct vgpu_transfer_endpoint *endpoint)
{
    struct vgpu_host_links *links = &job->session->engine->links;
    if (!endpoint->passed || endpoint->moved == endpoint->chunking.size)
        return false;
    bool needs_link = !endpoint->attempt || !vgpu_host_links_is_open(links, endpoint->link);
    if (needs_link && !vgpu_host_links_choose(links, endpoint->plan.farHost, &endpoint->link))
        return false;
    endpoint->attempt += needs_link;
    uint64_t room = (endpoint->passed - 1 + endpoint->chunking.buffers) * endpoint->chunking.piece;
    uint64_t most = VGPU_MIN(endpoint->chunking.size, room),
             limit = VGPU_MIN(most, endpoint->moved + VGPU_TRANSFER_WINDOW);
    /* With all that was asked for in hand, the source must hear of it to use its buffers again. */
    if (!needs_link && (limit == endpoint->limit ||
                        (limit < most && limit - endpoint->limit < VGPU_TRANSFER_WINDOW / 4)))
        return false;
    endpoint->limit = limit;
    send_packet(
        job, endpoint,
        (vgpuPacket){.offset = endpoint->moved, .limit = limit, .attempt = endpoint->attempt}, 0);
    return true;
}

static bool send_bytes(struct vgpu_job *job, struct vgpu_transfer_slot *slot)
{
    struct vgpu_transfer_endpoint *endpoint = &slot->endpoint;
    const struct vgpu_credit *credit = &slot->credit;
    if (credit->ticket != endpoint->plan.ticket)
        return false;
    if (credit->limit > endpoint->chunking.size) {
        vgpu_transfer_slot_end(job->session, slot, CUDA_ERROR_INVALID_VALUE);
        return true;
    }
    if (credit->attempt != endpoint->attempt || endpoint->moved < credit->received)
        endpoint->moved = credit->received;
    endpoint->attempt = credit->attempt;
    endpoint->link = credit->link;
    vgpu_transfer_slot_admit(slot, credit->received / endpoint->chunking.piece +
                                       endpoint->chunking.buffers);
    uint64_t offset = endpoint->moved, piece = offset / endpoint->chunking.piece;
    if (offset >= credit->limit || piece >= endpoint->passed ||
        !vgpu_host_links_is_open(&job->session->engine->links, endpoint->link))
        return false;
    size_t size = VGPU_MIN(VGPU_MIN(credit->limit, (piece + 1) * endpoint->chunking.piece) - offset,
                           VGPU_CHUNK_BYTES);
    memcpy(job->runner->chunk, vgpu_transfer_slot_bytes(slot, offset), size);
    endpoint->moved += size;
    send_packet(job, endpoint, (vgpuPacket){.offset = offset}, size);
    return true;
}

/* The other host's stream may go on to read whatever this one's wrote into host memory. */
static void report(struct vgpu_job *job, struct vgpu_transfer_slot *slot)
{
    Vgpu__Cuda__VgpuTransferDoneRequest notification = VGPU__CUDA__VGPU_TRANSFER_DONE_REQUEST__INIT;
    notification.number = slot->endpoint.plan.slot;
    notification.ticket = slot->endpoint.plan.ticket;
    notification.outcome = (int32_t)slot->endpoint.outcome;
    bool writes_back = !slot->endpoint.is_sink && !slot->endpoint.chunking.size;
    slot->endpoint = (struct vgpu_transfer_endpoint){0};
    struct vgpu_transfer_engine *engine = job->session->engine;
    vgpu_transfer_engine_count_endpoint(engine, -1);
    pthread_mutex_unlock(&engine->lock);
    if (writes_back)
        vgpu_write_back_all_unlocked(job);
    vgpu_job_send_now(job, VGPU__CUDA__METHOD__METHOD_vgpuTransferDone, &notification.base);
    pthread_mutex_lock(&engine->lock);
}

/* False if nothing moved. */
static bool step(struct vgpu_job *job, struct vgpu_transfer_slot *slot)
{
    struct vgpu_transfer_endpoint *endpoint = &slot->endpoint;
    if (!endpoint->is_queued)
        return false;
    bool has_moved = follow_device(slot);
    if (endpoint->passed == endpoint->mark_count) {
        report(job, slot);
        return true;
    }
    if (endpoint->is_ended || !endpoint->chunking.size)
        return has_moved;
    return (endpoint->is_sink ? grant_credit(job, endpoint) : send_bytes(job, slot)) || has_moved;
}

static enum vgpu_poll_result move_transfers(struct vgpu_job *job)
{
    struct vgpu_transfer_engine *engine = job->session->engine;
    bool has_moved = false;
    pthread_mutex_lock(&engine->lock);
    vgpu_host_links_sweep(&engine->links);
    for (size_t i = 0; i < VGPU_TRANSFER_SLOT_MAX; i++)
        has_moved |= step(job, &engine->slots[i]);
    engine->laps++;
    pthread_cond_broadcast(&engine->has_lapped);
    bool is_busy = engine->busy_count;
    pthread_mutex_unlock(&engine->lock);
    return has_moved ? VGPU_POLL_AGAIN : is_busy ? VGPU_POLL_WAITING : VGPU_POLL_IDLE;
}

static const struct vgpu_poll_policy MOVER_POLICY = {
    .name = "a transfer",
    .thread = VGPU_POLL_TRANSFERS,
    .poll = move_transfers,
    .shortest = 20 * VGPU_MICROSECOND,
    .longest = VGPU_MILLISECOND,
    .divisor = 2,
};

/* With the session's lock, which keeps the slot's context and stream. A fault shows
 * in any query. */
static void check_for_fault(struct vgpu_job *job, struct vgpu_transfer_engine *engine,
                            struct vgpu_transfer_slot *slot)
{
    struct vgpu_context *context;
    pthread_mutex_lock(&engine->lock);
    uint64_t ticket = slot->endpoint.is_queued ? slot->endpoint.plan.ticket : 0;
    pthread_mutex_unlock(&engine->lock);
    if (!ticket || vgpu_context_enter(job, slot->context, &context) != CUDA_SUCCESS)
        return;
    CUresult state = vgpu_driver.cuStreamQuery(slot->stream);
    /* Only a fault fails twice. Ending a healthy endpoint would open its gate with
     * no error given. */
    if (state != CUDA_SUCCESS && state != CUDA_ERROR_NOT_READY)
        state = vgpu_driver.cuStreamQuery(slot->stream);
    if (state == CUDA_SUCCESS || state == CUDA_ERROR_NOT_READY)
        return;
    pthread_mutex_lock(&engine->lock);
    if (slot->endpoint.plan.ticket == ticket && slot->pages->progress < slot->endpoint.mark_count) {
        slot->endpoint.waiter = 0; /* the driver itself tells the program of a fault */
        slot->endpoint.mark_count = 0;
        vgpu_transfer_slot_end(job->session, slot, state);
        vgpu_transfer_engine_wake(engine);
    }
    pthread_mutex_unlock(&engine->lock);
}

static enum vgpu_poll_result check_for_faults(struct vgpu_job *job)
{
    struct vgpu_transfer_engine *engine = job->session->engine;
    for (size_t i = 0; i < VGPU_TRANSFER_SLOT_MAX; i++)
        check_for_fault(job, engine, &engine->slots[i]);
    pthread_mutex_lock(&engine->lock);
    bool is_busy = engine->busy_count;
    pthread_mutex_unlock(&engine->lock);
    return is_busy ? VGPU_POLL_WAITING : VGPU_POLL_IDLE;
}

static const struct vgpu_poll_policy FAULT_POLICY = {
    .name = "a transfer",
    .thread = VGPU_POLL_DRIVER,
    .poll = check_for_faults,
    .shortest = 10 * VGPU_MILLISECOND,
    .longest = 10 * VGPU_MILLISECOND,
    .divisor = 1,
};

CUresult vgpu_transfer_engine_start(struct vgpu_session *session)
{
    if (session->engine)
        return CUDA_SUCCESS;
    struct vgpu_transfer_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return CUDA_ERROR_OUT_OF_MEMORY;
    engine->links.session = session;
    pthread_cond_init(&engine->has_lapped, NULL);
    pthread_mutex_init(&engine->lock, NULL);
    if (vgpu_poll_add(session->completion, &engine->mover, &MOVER_POLICY) != VGPU_OK) {
        free(engine);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    vgpu_session_require(vgpu_poll_add(session->completion, &engine->fault_check, &FAULT_POLICY));
    session->engine = engine;
    return CUDA_SUCCESS;
}
