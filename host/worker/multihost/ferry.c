#include "host/worker/multihost/ferry.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "codec/base/clock.h"
#include "codec/base/thread.h"
#include "host/worker/core/context.h"
#include "host/worker/memory/delivery.h"
#include "host/worker/process/driver.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

#define SHORTEST_PAUSE (20 * VGPU_MICROSECOND)
#define LONGEST_PAUSE VGPU_MILLISECOND
#define FAULT_PAUSE (10 * VGPU_MILLISECOND)

void vgpu_ferry_wake(struct vgpu_ferry *ferry)
{
    ferry->is_wanted = true;
    pthread_cond_signal(&ferry->wanted);
}

void vgpu_ferry_count_half(struct vgpu_ferry *ferry, int change)
{
    ferry->busy_count += (unsigned)change;
    vgpu_backlog_count_stream(ferry->runner.session, change);
    pthread_cond_signal(&ferry->has_work);
}

static bool take_want(struct vgpu_berth *berth, uint64_t link, const vgpuParcel *parcel)
{
    struct vgpu_want *want = &berth->want;
    if (parcel->offset > parcel->limit || parcel->limit - parcel->offset > VGPU_CROSSING_WINDOW)
        return false;
    bool is_newer = parcel->ticket != want->ticket ? parcel->ticket > want->ticket
                                                   : parcel->attempt >= want->attempt;
    if (is_newer)
        *want = (struct vgpu_want){parcel->ticket, parcel->offset, parcel->limit, link,
                                   parcel->attempt};
    return true;
}

static bool take_bytes(struct vgpu_berth *berth, const vgpuParcel *parcel, const void *bytes,
                       size_t size)
{
    struct vgpu_half *half = &berth->half;
    if (half->plan.ticket != parcel->ticket || !half->is_sink || half->is_ended)
        return true;
    if (parcel->offset > half->limit || size > half->limit - parcel->offset ||
        size > half->cut.piece - parcel->offset % half->cut.piece)
        return false;
    if (parcel->offset != half->moved)
        return true;
    memcpy(vgpu_berth_bytes(berth, half->moved), bytes, size);
    half->moved += size;
    vgpu_berth_admit(berth, half->moved == half->cut.size ? half->cut.count
                                                          : half->moved / half->cut.piece);
    return true;
}

bool vgpu_ferry_take(struct vgpu_ferry *ferry, uint64_t link, const vgpuParcel *parcel,
                     const void *bytes, size_t size)
{
    if (parcel->berth >= VGPU_BERTH_MAX || !parcel->ticket)
        return false;
    struct vgpu_berth *berth = &ferry->berths[parcel->berth];
    vgpu_ferry_wake(ferry);
    return size ? take_bytes(berth, parcel, bytes, size) : take_want(berth, link, parcel);
}

CUresult vgpu_serve_vgpuParcelIn(struct vgpu_job *job, const vgpuParcel *parcel)
{
    size_t size = job->frame->bulk_size;
    struct vgpu_ferry *ferry = job->session->ferry;
    if (!parcel || !ferry || size > VGPU_CHUNK_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_job_read_bulk(job, job->runner->chunk);
    pthread_mutex_lock(&ferry->lock);
    bool is_good = vgpu_ferry_take(ferry, VGPU_BY_CLIENT, parcel, job->runner->chunk, size);
    pthread_mutex_unlock(&ferry->lock);
    return is_good ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Without the lock. The lap that is under way may have passed a berth already. */
static CUresult await_whole_lap(struct vgpu_ferry *ferry)
{
    pthread_mutex_t *lock = &ferry->lock;
    pthread_mutex_lock(lock);
    for (uint64_t end = ferry->laps + 2; ferry->laps < end;) {
        vgpu_ferry_wake(ferry);
        pthread_cond_wait(&ferry->has_lapped, lock);
    }
    pthread_mutex_unlock(lock);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuCrossSweep(struct vgpu_job *job)
{
    struct vgpu_ferry *ferry = job->session->ferry;
    return ferry ? VGPU_AWAY(job, await_whole_lap(ferry)) : CUDA_SUCCESS;
}

/* Its bytes are the runner's chunk. This goes away from the lock. */
static void send_parcel(struct vgpu_job *job, const struct vgpu_half *half, vgpuParcel parcel,
                        size_t size)
{
    parcel.host = half->plan.farHost;
    parcel.berth = half->plan.farBerth;
    parcel.ticket = half->plan.ticket;
    vgpu_peers_send(job, half->link, &parcel, job->runner->chunk, size);
}

static bool follow_device(struct vgpu_berth *berth)
{
    struct vgpu_half *half = &berth->half;
    unsigned before = half->passed, counted = half->mark_count ? berth->pages->progress : 0;
    half->passed = VGPU_MIN(counted, half->mark_count);
    return half->passed != before;
}

static bool ask(struct vgpu_job *job, struct vgpu_half *half)
{
    struct vgpu_peers *peers = &job->session->ferry->peers;
    if (!half->passed || half->moved == half->cut.size)
        return false;
    bool is_astray = !half->attempt || !vgpu_peers_is_open(peers, half->link);
    if (is_astray && !vgpu_peers_choose(peers, half->plan.farHost, &half->link))
        return false;
    half->attempt += is_astray;
    uint64_t room = (half->passed - 1 + half->cut.slots) * half->cut.piece;
    uint64_t most = VGPU_MIN(half->cut.size, room),
             limit = VGPU_MIN(most, half->moved + VGPU_CROSSING_WINDOW);
    /* With all that was asked for in hand, the source must hear of it to use its slots again. */
    if (!is_astray &&
        (limit == half->limit || (limit < most && limit - half->limit < VGPU_CROSSING_WINDOW / 4)))
        return false;
    half->limit = limit;
    send_parcel(job, half,
                (vgpuParcel){.offset = half->moved, .limit = limit, .attempt = half->attempt}, 0);
    return true;
}

static bool supply(struct vgpu_job *job, struct vgpu_berth *berth)
{
    struct vgpu_half *half = &berth->half;
    const struct vgpu_want *want = &berth->want;
    if (want->ticket != half->plan.ticket)
        return false;
    if (want->limit > half->cut.size) {
        vgpu_berth_end(job->session, berth, CUDA_ERROR_INVALID_VALUE);
        return true;
    }
    if (want->attempt != half->attempt || half->moved < want->received)
        half->moved = want->received;
    half->attempt = want->attempt;
    half->link = want->link;
    vgpu_berth_admit(berth, want->received / half->cut.piece + half->cut.slots);
    uint64_t offset = half->moved, piece = offset / half->cut.piece;
    if (offset >= want->limit || piece >= half->passed ||
        !vgpu_peers_is_open(&job->session->ferry->peers, half->link))
        return false;
    size_t size =
        VGPU_MIN(VGPU_MIN(want->limit, (piece + 1) * half->cut.piece) - offset, VGPU_CHUNK_BYTES);
    memcpy(job->runner->chunk, vgpu_berth_bytes(berth, offset), size);
    half->moved += size;
    send_parcel(job, half, (vgpuParcel){.offset = offset}, size);
    return true;
}

/* The other host's stream may go on to read whatever this one's wrote into host memory. */
static void report(struct vgpu_job *job, struct vgpu_berth *berth)
{
    Vgpu__Cuda__VgpuCrossedRequest notice = VGPU__CUDA__VGPU_CROSSED_REQUEST__INIT;
    notice.number = berth->half.plan.berth;
    notice.ticket = berth->half.plan.ticket;
    notice.outcome = (int32_t)berth->half.outcome;
    bool delivers = !berth->half.is_sink && !berth->half.cut.size;
    berth->half = (struct vgpu_half){0};
    struct vgpu_ferry *ferry = job->session->ferry;
    vgpu_ferry_count_half(ferry, -1);
    pthread_mutex_unlock(&ferry->lock);
    if (delivers)
        vgpu_deliver_all_unlocked(job);
    vgpu_job_send_now(job, VGPU__CUDA__METHOD__METHOD_vgpuCrossed, &notice.base);
    pthread_mutex_lock(&ferry->lock);
}

/* False if nothing moved. */
static bool step(struct vgpu_job *job, struct vgpu_berth *berth)
{
    struct vgpu_half *half = &berth->half;
    if (!half->is_queued)
        return false;
    bool has_moved = follow_device(berth);
    if (half->passed == half->mark_count) {
        report(job, berth);
        return true;
    }
    if (half->is_ended || !half->cut.size)
        return has_moved;
    return (half->is_sink ? ask(job, half) : supply(job, berth)) || has_moved;
}

static void rest(struct vgpu_ferry *ferry, int64_t pause)
{
    pthread_mutex_t *lock = &ferry->lock;
    int64_t end = vgpu_now() + pause;
    if (ferry->busy_count)
        pthread_cond_timedwait(&ferry->wanted, lock,
                               &(struct timespec){end / VGPU_SECOND, end % VGPU_SECOND});
    else
        pthread_cond_wait(&ferry->wanted, lock);
}

static void *run(void *argument)
{
    struct vgpu_ferry *ferry = argument;
    struct vgpu_job job = {.coder = {.arena = &ferry->runner.arena, .name = "a crossing"},
                           .session = ferry->runner.session,
                           .runner = &ferry->runner};
    prctl(PR_SET_TIMERSLACK, 1000UL); /* the default slack is longer than the shortest pause */
    pthread_mutex_lock(&ferry->lock);
    for (int64_t pause = SHORTEST_PAUSE;;) {
        bool has_moved = ferry->is_wanted;
        ferry->is_wanted = false;
        vgpu_peers_sweep(&ferry->peers);
        for (size_t i = 0; i < VGPU_BERTH_MAX; i++)
            has_moved |= step(&job, &ferry->berths[i]);
        ferry->laps++;
        pthread_cond_broadcast(&ferry->has_lapped);
        pause = has_moved ? SHORTEST_PAUSE : VGPU_MIN(pause + pause / 2, LONGEST_PAUSE);
        if (!has_moved && !ferry->is_wanted)
            rest(ferry, pause);
    }
    return NULL;
}

/* With the session's lock, which keeps the berth's context and stream. A fault shows in any query.
 */
static void check_for_fault(struct vgpu_job *job, struct vgpu_ferry *ferry,
                            struct vgpu_berth *berth)
{
    struct vgpu_context *context;
    pthread_mutex_lock(&ferry->lock);
    uint64_t ticket = berth->half.is_queued ? berth->half.plan.ticket : 0;
    pthread_mutex_unlock(&ferry->lock);
    if (!ticket || vgpu_context_enter(job, berth->context, &context) != CUDA_SUCCESS)
        return;
    CUresult state = vgpu_driver.cuStreamQuery(berth->stream);
    /* Only a fault fails twice. Ending a healthy half would open its gate with no error given. */
    if (state != CUDA_SUCCESS && state != CUDA_ERROR_NOT_READY)
        state = vgpu_driver.cuStreamQuery(berth->stream);
    if (state == CUDA_SUCCESS || state == CUDA_ERROR_NOT_READY)
        return;
    pthread_mutex_lock(&ferry->lock);
    if (berth->half.plan.ticket == ticket && berth->pages->progress < berth->half.mark_count) {
        berth->half.waiter = 0; /* the driver itself tells the program of a fault */
        berth->half.mark_count = 0;
        vgpu_berth_end(job->session, berth, state);
        vgpu_ferry_wake(ferry);
    }
    pthread_mutex_unlock(&ferry->lock);
}

static void *watch_for_faults(void *argument)
{
    struct vgpu_ferry *ferry = argument;
    struct vgpu_job job = {.session = ferry->runner.session, .runner = &ferry->fault_runner};
    vgpu_job_set_capture_mode(&job, CU_STREAM_CAPTURE_MODE_RELAXED);
    for (;;) {
        pthread_mutex_lock(&ferry->lock);
        while (!ferry->busy_count)
            pthread_cond_wait(&ferry->has_work, &ferry->lock);
        pthread_mutex_unlock(&ferry->lock);
        nanosleep(&(struct timespec){.tv_nsec = FAULT_PAUSE}, NULL);
        pthread_mutex_lock(&job.session->lock);
        for (size_t i = 0; i < VGPU_BERTH_MAX; i++)
            check_for_fault(&job, ferry, &ferry->berths[i]);
        pthread_mutex_unlock(&job.session->lock);
    }
    return NULL;
}

CUresult vgpu_ferry_start(struct vgpu_session *session)
{
    if (session->ferry)
        return CUDA_SUCCESS;
    struct vgpu_ferry *ferry = calloc(1, sizeof *ferry);
    if (!ferry)
        return CUDA_ERROR_OUT_OF_MEMORY;
    ferry->runner.session = ferry->peers.session = session;
    pthread_condattr_t settings;
    pthread_condattr_init(&settings);
    pthread_condattr_setclock(&settings, CLOCK_MONOTONIC);
    pthread_cond_init(&ferry->wanted, &settings);
    pthread_cond_init(&ferry->has_lapped, NULL);
    pthread_cond_init(&ferry->has_work, NULL);
    pthread_mutex_init(&ferry->lock, NULL);
    pthread_t thread;
    if (vgpu_thread_start(&thread, "vgpu-ferry", run, ferry) != VGPU_OK) {
        free(ferry);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    session->ferry = ferry;
    vgpu_session_require(vgpu_thread_start(&thread, "vgpu-faults", watch_for_faults, ferry));
    return CUDA_SUCCESS;
}
