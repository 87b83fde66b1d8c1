#include "stub/cuda/multihost/transfer_relay.h"

#include <stdlib.h>

#include "codec/base/thread.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/memory/callback_queue.h"

/* What honest workers can have under way, with a request beside each chunk. */
#define QUEUED_BYTES_MAX ((uint64_t)VGPU_TRANSFER_SLOT_MAX * 2 * VGPU_TRANSFER_WINDOW)

enum {
    CAPACITY_MIN = 64 << 10,
};

struct slot {
    uint64_t context, capacity; /* as the worker has it; zeros if it is not open */
    bool is_taken;
    /* While it is. */
    uint64_t ticket, fence;
    struct vgpu_transfer_slot_id far;
    bool is_sent, is_gate;
    bool is_owed_end; /* the far endpoint has finished */
    bool is_leaving;  /* it needs nothing of the program: all its bytes are over, or it is being
                         freed */
    CUresult outcome;
};

struct message {
    STAILQ_ENTRY(message) link;
    vgpuPacket packet;
    size_t size;
    unsigned char bytes[];
};

struct vgpu_transfer_relay {
    pthread_cond_t has_messages, has_room;
    bool is_lost;
    struct slot slots[VGPU_TRANSFER_SLOT_MAX];
    unsigned owed_count; /* of those that are sent, too */
    STAILQ_HEAD(, message) messages;
    uint64_t queued_bytes, end_count;
};

/* One lock for all hosts' transfer relays, since a transfer has a slot in two. It is never held
 * while sending, as the channels' readers need it. */
static pthread_mutex_t relays_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock(void)
{
    pthread_mutex_lock(&relays_lock);
}

static void unlock(void)
{
    pthread_mutex_unlock(&relays_lock);
}

static struct slot *find(struct vgpu_transfer_slot_id slot_id, uint64_t ticket)
{
    struct vgpu_transfer_relay *relay = slot_id.host ? slot_id.host->relay : NULL;
    struct slot *slot =
        relay && slot_id.slot < VGPU_TRANSFER_SLOT_MAX ? &relay->slots[slot_id.slot] : NULL;
    return slot && slot->is_taken && slot->ticket == ticket ? slot : NULL;
}

static void note_if_due(struct vgpu_transfer_relay *relay, const struct slot *slot)
{
    if (!slot->is_sent || !slot->is_owed_end)
        return;
    relay->owed_count++;
    pthread_cond_signal(&relay->has_messages);
}

void vgpu_transfer_slot_give_back(struct vgpu_transfer_slot_id slot_id, uint64_t ticket,
                                  CUresult why)
{
    lock();
    struct slot *slot = find(slot_id, ticket);
    struct vgpu_host *other = slot ? slot->far.host : NULL;
    struct slot *far = other ? find(slot->far, ticket) : NULL;
    uint64_t fence = slot ? slot->fence : 0;
    if (far) {
        far->is_owed_end = true;
        far->is_leaving = why == CUDA_SUCCESS && !far->is_gate;
        far->outcome = why;
        if (why != CUDA_SUCCESS)
            other->must_ask = true; /* the error may be owed to a context that seems idle */
        note_if_due(other->relay, far);
    }
    if (slot) {
        slot_id.host->relay->owed_count -= slot->is_sent && slot->is_owed_end;
        *slot = (struct slot){.context = slot->context, .capacity = slot->capacity};
        slot_id.host->relay->end_count += ticket != 0;
        pthread_cond_broadcast(&slot_id.host->relay->has_room);
    }
    unlock();
    if (fence)
        vgpu_callbacks_end_fence(slot_id.host, fence);
}

void vgpu_transfer_slots_pair(struct vgpu_transfer_slot_id source,
                              struct vgpu_transfer_slot_id sink, uint64_t ticket, bool has_bytes)
{
    lock();
    struct slot *from = find(source, 0), *to = find(sink, 0);
    from->ticket = to->ticket = ticket;
    from->far = sink;
    to->far = source;
    to->is_gate = !has_bytes;
    unlock();
}

void vgpu_transfer_slot_sent(struct vgpu_transfer_slot_id slot_id, uint64_t ticket)
{
    lock();
    struct slot *slot = find(slot_id, ticket);
    bool is_lost = slot_id.host->relay->is_lost;
    if (slot) {
        slot->is_sent = true;
        note_if_due(slot_id.host->relay, slot);
    }
    unlock();
    if (is_lost)
        vgpu_transfer_slot_give_back(slot_id, ticket, VGPU_SESSION_LOST);
}

vgpu_status vgpu_transfer_relay_take_end(struct vgpu_transfer_slot_id slot_id, uint64_t ticket,
                                         CUresult outcome)
{
    if (!ticket)
        return VGPU_PROTOCOL;
    vgpu_transfer_slot_give_back(slot_id, ticket, outcome);
    return VGPU_OK;
}

vgpu_status vgpu_transfer_relay_take_packet(struct vgpu_channel *from, const vgpuPacket *packet,
                                            size_t size)
{
    if (packet->host >= vgpu_process.host_count || size > VGPU_CHUNK_BYTES)
        return VGPU_PROTOCOL;
    struct message *message = malloc(sizeof *message + size);
    if (!message)
        return VGPU_NO_MEMORY;
    *message = (struct message){.packet = *packet, .size = size};
    vgpu_status status = vgpu_channel_read_bulk(from, message->bytes, size);
    lock();
    struct vgpu_transfer_relay *relay = vgpu_process.hosts[packet->host]->relay;
    if (status == VGPU_OK && (!relay || relay->queued_bytes > QUEUED_BYTES_MAX))
        status = VGPU_PROTOCOL;
    if (status == VGPU_OK) {
        relay->queued_bytes += sizeof *message + size;
        STAILQ_INSERT_TAIL(&relay->messages, message, link);
        pthread_cond_signal(&relay->has_messages);
    } else {
        free(message);
    }
    unlock();
    return status;
}

void vgpu_transfer_relay_forget_context(uint64_t context)
{
    lock();
    struct vgpu_transfer_relay *relay = vgpu_host_of(context)->relay;
    for (size_t i = 0; relay && i < VGPU_TRANSFER_SLOT_MAX; i++) {
        if (relay->slots[i].context == context)
            relay->slots[i].context = relay->slots[i].capacity = 0;
    }
    unlock();
}

void vgpu_transfer_relay_take_loss(struct vgpu_host *host)
{
    for (unsigned i = 0; i < VGPU_TRANSFER_SLOT_MAX; i++) {
        lock();
        struct slot slot = host->relay ? host->relay->slots[i] : (struct slot){0};
        if (host->relay)
            host->relay->is_lost = true;
        unlock();
        if (!slot.is_sent)
            continue;
        vgpu_session_fail(&host->session, VGPU_CLOSED);
        vgpu_transfer_slot_give_back((struct vgpu_transfer_slot_id){host, i}, slot.ticket,
                                     VGPU_SESSION_LOST);
    }
}

/* What the other host's stream wrote into host memory has been written back here, and must go on.
 */
static CUresult send_end(struct vgpu_call *call, unsigned number, struct slot slot)
{
    CUresult pushed = slot.is_gate ? vgpu_callbacks_push_writes(call) : CUDA_SUCCESS;
    return vgpu_post_vgpuTransferEnd(call, number, slot.ticket,
                                     slot.outcome ? slot.outcome : pushed);
}

/* With the lock held, which this lets go of. Ends come first, since streams wait for them. */
static CUresult send_one(struct vgpu_call *call, struct vgpu_transfer_relay *relay)
{
    for (unsigned i = 0; relay->owed_count && i < VGPU_TRANSFER_SLOT_MAX; i++) {
        struct slot slot = relay->slots[i];
        if (slot.is_sent && slot.is_owed_end) {
            relay->slots[i].is_owed_end = false;
            relay->owed_count--;
            unlock();
            return send_end(call, i, slot);
        }
    }
    struct message *message = STAILQ_FIRST(&relay->messages);
    STAILQ_REMOVE_HEAD(&relay->messages, link);
    relay->queued_bytes -= sizeof *message + message->size;
    unlock();
    CUresult result = vgpu_post_vgpuPacketIn(
        call, &message->packet, VGPU_SEND(.bulk = message->bytes, .bulk_size = message->size));
    free(message);
    return result;
}

static void *forward_messages(void *argument)
{
    struct vgpu_host *host = argument;
    for (;;) {
        struct vgpu_call call;
        lock();
        struct vgpu_transfer_relay *relay = host->relay;
        while (!relay->owed_count && STAILQ_EMPTY(&relay->messages))
            pthread_cond_wait(&relay->has_messages, &relays_lock);
        CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuMemcpyPeerAsync, VGPU_CALL_INNER);
        call.host = host;
        if (result == CUDA_SUCCESS)
            result = send_one(&call, relay);
        else
            unlock();
        if (vgpu_call_fini(&call, result) != CUDA_SUCCESS)
            vgpu_session_fail(&host->session, VGPU_SYSTEM);
        if (!call.thread)
            return NULL;
    }
}

/* With the lock held. */
static CUresult open_relay(struct vgpu_host *host)
{
    if (host->relay)
        return CUDA_SUCCESS;
    struct vgpu_transfer_relay *relay = calloc(1, sizeof *relay);
    if (!relay || vgpu_thread_start("vgpu-relay", forward_messages, host) != VGPU_OK) {
        free(relay);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_cond_init(&relay->has_messages, NULL);
    pthread_cond_init(&relay->has_room, NULL);
    STAILQ_INIT(&relay->messages);
    host->relay = relay;
    return CUDA_SUCCESS;
}

/* The smallest that fits. Else one that was never opened, since freeing memory waits for the
 * device. */
static struct slot *choose(struct vgpu_transfer_relay *relay, uint64_t context, uint64_t capacity)
{
    struct slot *best = NULL, *other = NULL;
    for (struct slot *slot = relay->slots; slot < relay->slots + VGPU_TRANSFER_SLOT_MAX; slot++) {
        if (slot->is_taken)
            continue;
        if (slot->context == context && slot->capacity >= capacity)
            best = !best || slot->capacity < best->capacity ? slot : best;
        else if (!other || slot->capacity < other->capacity)
            other = slot;
    }
    return best ? best : other;
}

static CUresult reserve(struct vgpu_host *host, uint64_t context, uint64_t capacity,
                        struct slot **out, bool *fits)
{
    lock();
    CUresult result = open_relay(host);
    while (result == CUDA_SUCCESS && !(*out = choose(host->relay, context, capacity)))
        pthread_cond_wait(&host->relay->has_room, &relays_lock);
    if (result == CUDA_SUCCESS) {
        (*out)->is_taken = true;
        *fits = (*out)->context == context && (*out)->capacity >= capacity;
    }
    unlock();
    return result;
}

/* Frees the memory of those that are idle, or about to be. False if there were none. */
static bool trim(struct vgpu_call *call)
{
    struct vgpu_host *host = call->host;
    bool has_freed = false;
    for (unsigned i = 0; i < VGPU_TRANSFER_SLOT_MAX; i++) {
        lock();
        struct slot *slot = host->relay ? &host->relay->slots[i] : NULL;
        for (; slot && slot->is_leaving; has_freed = true)
            pthread_cond_wait(&host->relay->has_room, &relays_lock);
        bool is_idle = slot && !slot->is_taken && slot->capacity;
        if (is_idle)
            *slot = (struct slot){.is_taken = true, .is_leaving = true};
        unlock();
        if (!is_idle)
            continue;
        has_freed |= vgpu_wait_vgpuTransferSlotOpen(call, i, 0) == CUDA_SUCCESS;
        vgpu_transfer_slot_give_back((struct vgpu_transfer_slot_id){host, i}, 0, CUDA_SUCCESS);
    }
    return has_freed;
}

static bool is_open(struct vgpu_call *call)
{
    lock();
    const struct vgpu_transfer_relay *relay = vgpu_call_host(call)->relay;
    unlock();
    return relay;
}

/* Of the transfers that hold slots here, a bit for each host. */
static unsigned find_hosts_at_work(const struct vgpu_host *host)
{
    unsigned hosts = 0;
    lock();
    for (size_t i = 0; i < VGPU_TRANSFER_SLOT_MAX; i++) {
        const struct slot *slot = &host->relay->slots[i];
        if (slot->is_sent)
            hosts |= 1U << host->index | 1U << slot->far.host->index;
    }
    unlock();
    return hosts;
}

/* The program may have seen a copy finish before either endpoint is reported. Other endpoints are
 * not waited for, since they may be waiting for this very thread. */
static void free_idle_slots(struct vgpu_call *call)
{
    struct vgpu_host *host = call->host;
    unsigned hosts = find_hosts_at_work(host);
    for (unsigned i = 0; i < vgpu_process.host_count; i++) {
        call->host = vgpu_process.hosts[i];
        if (hosts >> i & 1 && !vgpu_host_is_lost(call->host))
            vgpu_wait_vgpuTransferSweep(call);
    }
    call->host = host;
    trim(call);
}

void vgpu_transfer_relay_begin_pinning(struct vgpu_call *call)
{
    call->is_tentative = is_open(call);
    call->may_restart = true;
}

bool vgpu_transfer_relay_retry_pinning(struct vgpu_call *call, CUresult *result)
{
    bool must_restart = *result == CUDA_ERROR_NOT_READY && call->may_restart;
    bool may_free_slots = *result == CUDA_ERROR_OUT_OF_MEMORY && call->is_tentative;
    call->may_restart = false;
    if (must_restart && (*result = vgpu_message_barrier(call)) == CUDA_SUCCESS)
        return true;
    call->is_tentative = false;
    if (may_free_slots)
        free_idle_slots(call);
    return may_free_slots;
}

static CUresult take_open(struct vgpu_call *call, uint64_t capacity, bool is_tentative,
                          unsigned *number)
{
    struct vgpu_host *host = call->host;
    uint64_t context = vgpu_home_of(call->thread->current), room = CAPACITY_MIN;
    struct slot *slot = NULL;
    bool fits = false;
    while (room < capacity)
        room *= 2;
    VGPU_CUDA_TRY(reserve(host, context, capacity, &slot, &fits));
    *number = (unsigned)(slot - host->relay->slots);
    if (fits)
        return CUDA_SUCCESS;
    call->is_tentative = is_tentative;
    CUresult result = vgpu_wait_vgpuTransferSlotOpen(call, *number, room);
    call->is_tentative = false;
    lock();
    slot->context = result ? 0 : context;
    slot->capacity = result ? 0 : room;
    unlock();
    if (result != CUDA_SUCCESS)
        vgpu_transfer_slot_give_back((struct vgpu_transfer_slot_id){host, *number}, 0, result);
    return result;
}

/* Until an endpoint that is under way ends. False if none is. */
static bool await_any_end(struct vgpu_transfer_relay *relay)
{
    lock();
    uint64_t ends = relay ? relay->end_count : 0;
    bool is_busy = false;
    for (size_t i = 0; relay && i < VGPU_TRANSFER_SLOT_MAX; i++)
        is_busy |= relay->slots[i].is_sent;
    while (is_busy && relay->end_count == ends)
        pthread_cond_wait(&relay->has_room, &relays_lock);
    unlock();
    return is_busy;
}

CUresult vgpu_transfer_slot_take(struct vgpu_call *call, uint64_t capacity, bool is_wait,
                                 unsigned *number)
{
    struct vgpu_host *host = call->host;
    CUresult result;
    while ((result = take_open(call, capacity, true, number)) == CUDA_ERROR_OUT_OF_MEMORY &&
           (await_any_end(host->relay) || trim(call)))
        continue;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        result = take_open(call, capacity, false, number);
    VGPU_CUDA_TRY(result);
    uint64_t fence = 0;
    result = vgpu_callbacks_begin_fence(call, is_wait, &fence);
    lock();
    host->relay->slots[*number].fence = fence;
    unlock();
    if (result != CUDA_SUCCESS)
        vgpu_transfer_slot_give_back((struct vgpu_transfer_slot_id){host, *number}, 0, result);
    return result;
}
