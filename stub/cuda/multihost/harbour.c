#include "stub/cuda/multihost/harbour.h"

#include <stdlib.h>

#include "codec/base/thread.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/aim.h"
#include "stub/cuda/core/object.h"

/* What honest workers can have under way, with a request beside each chunk. */
#define MAIL_BYTES_MAX ((uint64_t)VGPU_BERTH_MAX * 2 * VGPU_CROSSING_WINDOW)

enum {
    CAPACITY_MIN = 64 << 10,
};

struct berth {
    uint64_t context, capacity; /* as the worker has it; zeros if it is not open */
    bool is_taken;
    /* While it is. */
    uint64_t ticket, fence;
    struct vgpu_mooring far;
    bool is_sent, is_gate;
    bool is_owed_end; /* the far half has finished */
    bool is_leaving;  /* it needs nothing of the program: all its bytes are over, or it is being
                         freed */
    CUresult outcome;
};

struct letter {
    STAILQ_ENTRY(letter) link;
    vgpuParcel parcel;
    size_t size;
    unsigned char bytes[];
};

struct vgpu_harbour {
    pthread_cond_t has_mail, has_room;
    bool is_lost;
    struct berth berths[VGPU_BERTH_MAX];
    unsigned owed_count; /* of those that are sent, too */
    STAILQ_HEAD(, letter) mail;
    uint64_t mail_bytes, end_count;
};

/* One lock for all hosts' harbours, since a crossing has a berth in two. It is never held while
 * sending, as the channels' readers need it. */
static void lock(void)
{
    pthread_mutex_lock(&vgpu_process.harbours);
}

static void unlock(void)
{
    pthread_mutex_unlock(&vgpu_process.harbours);
}

static struct berth *find(struct vgpu_mooring mooring, uint64_t ticket)
{
    struct vgpu_harbour *harbour = mooring.host ? mooring.host->harbour : NULL;
    struct berth *berth =
        harbour && mooring.berth < VGPU_BERTH_MAX ? &harbour->berths[mooring.berth] : NULL;
    return berth && berth->is_taken && berth->ticket == ticket ? berth : NULL;
}

static void note_if_due(struct vgpu_harbour *harbour, const struct berth *berth)
{
    if (!berth->is_sent || !berth->is_owed_end)
        return;
    harbour->owed_count++;
    pthread_cond_signal(&harbour->has_mail);
}

void vgpu_berth_give_back(struct vgpu_mooring mooring, uint64_t ticket, CUresult why)
{
    lock();
    struct berth *berth = find(mooring, ticket);
    struct vgpu_host *other = berth ? berth->far.host : NULL;
    struct berth *far = other ? find(berth->far, ticket) : NULL;
    uint64_t fence = berth ? berth->fence : 0;
    if (far) {
        far->is_owed_end = true;
        far->is_leaving = why == CUDA_SUCCESS && !far->is_gate;
        far->outcome = why;
        if (why != CUDA_SUCCESS)
            other->must_ask = true; /* the error may be owed to a context that seems quiet */
        note_if_due(other->harbour, far);
    }
    if (berth) {
        mooring.host->harbour->owed_count -= berth->is_sent && berth->is_owed_end;
        *berth = (struct berth){.context = berth->context, .capacity = berth->capacity};
        mooring.host->harbour->end_count += ticket != 0;
        pthread_cond_broadcast(&mooring.host->harbour->has_room);
    }
    unlock();
    if (fence)
        vgpu_callbacks_end_fence(mooring.host, fence);
}

void vgpu_berths_pair(struct vgpu_mooring source, struct vgpu_mooring sink, uint64_t ticket,
                      bool has_bytes)
{
    lock();
    struct berth *from = find(source, 0), *to = find(sink, 0);
    from->ticket = to->ticket = ticket;
    from->far = sink;
    to->far = source;
    to->is_gate = !has_bytes;
    unlock();
}

void vgpu_berth_sent(struct vgpu_mooring mooring, uint64_t ticket)
{
    lock();
    struct berth *berth = find(mooring, ticket);
    bool is_lost = mooring.host->harbour->is_lost;
    if (berth) {
        berth->is_sent = true;
        note_if_due(mooring.host->harbour, berth);
    }
    unlock();
    if (is_lost)
        vgpu_berth_give_back(mooring, ticket, VGPU_SESSION_LOST);
}

vgpu_status vgpu_harbour_take_end(struct vgpu_mooring mooring, uint64_t ticket, CUresult outcome)
{
    if (!ticket)
        return VGPU_PROTOCOL;
    vgpu_berth_give_back(mooring, ticket, outcome);
    return VGPU_OK;
}

vgpu_status vgpu_harbour_take_parcel(struct vgpu_channel *from, const vgpuParcel *parcel,
                                     size_t size)
{
    if (parcel->host >= vgpu_process.host_count || size > VGPU_CHUNK_BYTES)
        return VGPU_PROTOCOL;
    struct letter *letter = malloc(sizeof *letter + size);
    if (!letter)
        return VGPU_NO_MEMORY;
    *letter = (struct letter){.parcel = *parcel, .size = size};
    vgpu_status status = vgpu_channel_read_bulk(from, letter->bytes, size);
    lock();
    struct vgpu_harbour *harbour = vgpu_process.hosts[parcel->host]->harbour;
    if (status == VGPU_OK && (!harbour || harbour->mail_bytes > MAIL_BYTES_MAX))
        status = VGPU_PROTOCOL;
    if (status == VGPU_OK) {
        harbour->mail_bytes += sizeof *letter + size;
        STAILQ_INSERT_TAIL(&harbour->mail, letter, link);
        pthread_cond_signal(&harbour->has_mail);
    } else {
        free(letter);
    }
    unlock();
    return status;
}

void vgpu_harbour_forget_context(uint64_t context)
{
    lock();
    struct vgpu_harbour *harbour = vgpu_host_of(context)->harbour;
    for (size_t i = 0; harbour && i < VGPU_BERTH_MAX; i++) {
        if (harbour->berths[i].context == context)
            harbour->berths[i].context = harbour->berths[i].capacity = 0;
    }
    unlock();
}

void vgpu_harbour_take_loss(struct vgpu_host *host)
{
    for (unsigned i = 0; i < VGPU_BERTH_MAX; i++) {
        lock();
        struct berth berth = host->harbour ? host->harbour->berths[i] : (struct berth){0};
        if (host->harbour)
            host->harbour->is_lost = true;
        unlock();
        if (!berth.is_sent)
            continue;
        vgpu_session_fail(&host->session, VGPU_CLOSED);
        vgpu_berth_give_back((struct vgpu_mooring){host, i}, berth.ticket, VGPU_SESSION_LOST);
    }
}

/* What the other host's stream wrote into host memory has been delivered here, and must go on. */
static CUresult send_end(struct vgpu_call *call, unsigned number, struct berth berth)
{
    CUresult pushed = berth.is_gate ? vgpu_callbacks_push_writes(call) : CUDA_SUCCESS;
    return vgpu_post_vgpuCrossEnd(call, number, berth.ticket,
                                  berth.outcome ? berth.outcome : pushed);
}

/* With the lock held, which this lets go of. Ends come first, since streams wait for them. */
static CUresult send_one(struct vgpu_call *call, struct vgpu_harbour *harbour)
{
    for (unsigned i = 0; harbour->owed_count && i < VGPU_BERTH_MAX; i++) {
        struct berth berth = harbour->berths[i];
        if (berth.is_sent && berth.is_owed_end) {
            harbour->berths[i].is_owed_end = false;
            harbour->owed_count--;
            unlock();
            return send_end(call, i, berth);
        }
    }
    struct letter *letter = STAILQ_FIRST(&harbour->mail);
    STAILQ_REMOVE_HEAD(&harbour->mail, link);
    harbour->mail_bytes -= sizeof *letter + letter->size;
    unlock();
    call->bulk = letter->bytes;
    call->bulk_size = letter->size;
    CUresult result = vgpu_post_vgpuParcelIn(call, &letter->parcel);
    free(letter);
    return result;
}

static void *deliver_mail(void *argument)
{
    struct vgpu_host *host = argument;
    pthread_detach(pthread_self());
    for (;;) {
        struct vgpu_call call;
        lock();
        struct vgpu_harbour *harbour = host->harbour;
        while (!harbour->owed_count && STAILQ_EMPTY(&harbour->mail))
            pthread_cond_wait(&harbour->has_mail, &vgpu_process.harbours);
        CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuMemcpyPeerAsync, VGPU_CALL_INNER);
        call.host = host;
        if (result == CUDA_SUCCESS)
            result = send_one(&call, harbour);
        else
            unlock();
        if (vgpu_call_fini(&call, result) != CUDA_SUCCESS)
            vgpu_session_fail(&host->session, VGPU_SYSTEM);
        if (!call.thread)
            return NULL;
    }
}

/* With the lock held. */
static CUresult open_harbour(struct vgpu_host *host)
{
    if (host->harbour)
        return CUDA_SUCCESS;
    pthread_t thread;
    struct vgpu_harbour *harbour = calloc(1, sizeof *harbour);
    if (!harbour || vgpu_thread_start(&thread, "vgpu-harbour", deliver_mail, host) != VGPU_OK) {
        free(harbour);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    pthread_cond_init(&harbour->has_mail, NULL);
    pthread_cond_init(&harbour->has_room, NULL);
    STAILQ_INIT(&harbour->mail);
    host->harbour = harbour;
    return CUDA_SUCCESS;
}

/* The smallest that fits. Else one that was never opened, since freeing memory waits for the
 * device. */
static struct berth *choose(struct vgpu_harbour *harbour, uint64_t context, uint64_t capacity)
{
    struct berth *best = NULL, *other = NULL;
    for (struct berth *berth = harbour->berths; berth < harbour->berths + VGPU_BERTH_MAX; berth++) {
        if (berth->is_taken)
            continue;
        if (berth->context == context && berth->capacity >= capacity)
            best = !best || berth->capacity < best->capacity ? berth : best;
        else if (!other || berth->capacity < other->capacity)
            other = berth;
    }
    return best ? best : other;
}

static CUresult reserve(struct vgpu_host *host, uint64_t context, uint64_t capacity,
                        struct berth **out, bool *fits)
{
    lock();
    CUresult result = open_harbour(host);
    while (result == CUDA_SUCCESS && !(*out = choose(host->harbour, context, capacity)))
        pthread_cond_wait(&host->harbour->has_room, &vgpu_process.harbours);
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
    for (unsigned i = 0; i < VGPU_BERTH_MAX; i++) {
        lock();
        struct berth *berth = host->harbour ? &host->harbour->berths[i] : NULL;
        for (; berth && berth->is_leaving; has_freed = true)
            pthread_cond_wait(&host->harbour->has_room, &vgpu_process.harbours);
        bool is_idle = berth && !berth->is_taken && berth->capacity;
        if (is_idle)
            *berth = (struct berth){.is_taken = true, .is_leaving = true};
        unlock();
        if (!is_idle)
            continue;
        has_freed |= vgpu_wait_vgpuBerthOpen(call, i, 0) == CUDA_SUCCESS;
        vgpu_berth_give_back((struct vgpu_mooring){host, i}, 0, CUDA_SUCCESS);
    }
    return has_freed;
}

static bool is_open(struct vgpu_call *call)
{
    if (!vgpu_has_several_hosts())
        return false;
    lock();
    const struct vgpu_harbour *harbour = vgpu_call_host(call)->harbour;
    unlock();
    return harbour;
}

/* Of the crossings that hold berths here, a bit for each host. */
static unsigned find_hosts_at_work(const struct vgpu_host *host)
{
    unsigned hosts = 0;
    lock();
    for (size_t i = 0; i < VGPU_BERTH_MAX; i++) {
        const struct berth *berth = &host->harbour->berths[i];
        if (berth->is_sent)
            hosts |= 1U << host->index | 1U << berth->far.host->index;
    }
    unlock();
    return hosts;
}

/* The program may have seen a copy finish before either half is reported. Other halves are not
 * waited for, since they may be waiting for this very thread. */
static void yield(struct vgpu_call *call)
{
    struct vgpu_host *host = call->host;
    unsigned hosts = find_hosts_at_work(host);
    for (unsigned i = 0; i < vgpu_process.host_count; i++) {
        call->host = vgpu_process.hosts[i];
        if (hosts >> i & 1 && !vgpu_host_is_lost(call->host))
            vgpu_wait_vgpuCrossSweep(call);
    }
    call->host = host;
    trim(call);
}

void vgpu_pinning_begin(struct vgpu_call *call)
{
    call->is_tentative = is_open(call);
    call->may_restart = true;
}

bool vgpu_pinning_retry(struct vgpu_call *call, CUresult *result)
{
    bool must_restart = *result == CUDA_ERROR_NOT_READY && call->may_restart;
    bool may_yield = *result == CUDA_ERROR_OUT_OF_MEMORY && call->is_tentative;
    call->may_restart = false;
    if (must_restart && (*result = vgpu_call_barrier(call)) == CUDA_SUCCESS)
        return true;
    call->is_tentative = false;
    if (may_yield)
        yield(call);
    return may_yield;
}

static CUresult take_open(struct vgpu_call *call, uint64_t capacity, bool is_tentative,
                          unsigned *number)
{
    struct vgpu_host *host = call->host;
    uint64_t context = vgpu_home_of(call->thread->current), room = CAPACITY_MIN;
    struct berth *berth = NULL;
    bool fits = false;
    while (room < capacity)
        room *= 2;
    VGPU_CUDA_TRY(reserve(host, context, capacity, &berth, &fits));
    *number = (unsigned)(berth - host->harbour->berths);
    if (fits)
        return CUDA_SUCCESS;
    call->is_tentative = is_tentative;
    CUresult result = vgpu_wait_vgpuBerthOpen(call, *number, room);
    call->is_tentative = false;
    lock();
    berth->context = result ? 0 : context;
    berth->capacity = result ? 0 : room;
    unlock();
    if (result != CUDA_SUCCESS)
        vgpu_berth_give_back((struct vgpu_mooring){host, *number}, 0, result);
    return result;
}

/* Until a half that is under way ends. False if none is. */
static bool await_any_end(struct vgpu_harbour *harbour)
{
    lock();
    uint64_t ends = harbour ? harbour->end_count : 0;
    bool is_busy = false;
    for (size_t i = 0; harbour && i < VGPU_BERTH_MAX; i++)
        is_busy |= harbour->berths[i].is_sent;
    while (is_busy && harbour->end_count == ends)
        pthread_cond_wait(&harbour->has_room, &vgpu_process.harbours);
    unlock();
    return is_busy;
}

CUresult vgpu_berth_take(struct vgpu_call *call, uint64_t capacity, bool is_wait, unsigned *number)
{
    struct vgpu_host *host = call->host;
    CUresult result;
    while ((result = take_open(call, capacity, true, number)) == CUDA_ERROR_OUT_OF_MEMORY &&
           (await_any_end(host->harbour) || trim(call)))
        continue;
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        result = take_open(call, capacity, false, number);
    VGPU_CUDA_TRY(result);
    uint64_t fence = 0;
    result = vgpu_callbacks_begin_fence(call, is_wait, &fence);
    lock();
    host->harbour->berths[*number].fence = fence;
    unlock();
    if (result != CUDA_SUCCESS)
        vgpu_berth_give_back((struct vgpu_mooring){host, *number}, 0, result);
    return result;
}
