#include "host/worker/parking/parking.h"

#include <stdlib.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "host/worker/core/context.h"
#include "host/worker/parking/obstacles.h"
#include "host/worker/quota/grant.h"
#include "host/worker/quota/meter.h"
#include "host/worker/quota/quota.h"
#include "host/worker/quota/sampler.h"
#include "proto/cuda.pb-c.h"

/* How long it waits for calls and kernels, during which the program's next call waits too. */
#define UNCHARGED_MOST (UINT64_C(2) << 30)
#define PATIENCE (50 * VGPU_MILLISECOND)
#define FORCED_PATIENCE (3 * VGPU_SECOND)
#define QUIET_PAUSE (200 * VGPU_MICROSECOND)

struct vgpu_parking {
    atomic_bool is_call_held; /* it changes under the session's lock */
    pthread_cond_t released;
    struct vgpu_runner runner;
};

struct order {
    bool is_forced;
    uint64_t calls;
    int64_t deadline;
};

void vgpu_parking_await_device(struct vgpu_session *session)
{
    struct vgpu_parking *parking = session->parking;
    parking->is_call_held = true;
    vgpu_bell_ring(&session->tenancy.seat->room.bell);
    while (parking->is_call_held)
        pthread_cond_wait(&parking->released, &session->lock);
}

/* The held call then counts as under way, so it runs before the next pause ends. */
static void release_calls(struct vgpu_session *session)
{
    pthread_mutex_lock(&session->lock);
    vgpu_sampler_go_on(session);
    session->parking->is_call_held = false;
    session->is_driver_locked = false;
    session->holds_calls = false;
    pthread_cond_signal(&session->parking->released);
    pthread_mutex_unlock(&session->lock);
}

static bool has_lapsed(const struct vgpu_session *session, const struct order *order)
{
    return !order->is_forced && (session->parking->is_call_held ||
                                 vgpu_seat_device_calls(session->tenancy.seat) != order->calls);
}

/* The GPU timer must have seen its launches end too, since it can't ask later. */
static bool is_quiet(const struct vgpu_session *session)
{
    const struct vgpu_seat *seat = session->tenancy.seat;
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++) {
        if (seat->demand[i])
            return false;
    }
    return seat->calls_begun - seat->calls_ended == session->parking->is_call_held &&
           !vgpu_sampler_is_in_driver(session);
}

static enum vgpu_obstacle pause_calls(struct vgpu_job *job, const struct order *order)
{
    struct vgpu_session *session = job->session;
    pthread_mutex_lock(&session->lock);
    session->holds_calls = true;
    while (!is_quiet(session) && !has_lapsed(session, order) && vgpu_now() < order->deadline) {
        pthread_mutex_unlock(&session->lock);
        nanosleep(&(struct timespec){.tv_nsec = QUIET_PAUSE}, NULL);
        pthread_mutex_lock(&session->lock);
    }
    enum vgpu_obstacle obstacle = is_quiet(session) && !has_lapsed(session, order)
                                      ? vgpu_obstacle_find(job)
                                      : VGPU_OBSTACLE_BUSY;
    session->is_driver_locked = !obstacle;
    pthread_mutex_unlock(&session->lock);
    return obstacle;
}

static const char *name_of(CUresult result)
{
    const char *name = NULL;
    vgpu_driver.cuGetErrorName(result, &name);
    return name ? name : "an unknown error";
}

/* The driver has no way back from a failed restore or unlock. It may not even name the error. */
static void require(struct vgpu_job *job, const char *call, CUresult result)
{
    if (result == CUDA_SUCCESS)
        return;
    struct vgpu_error error;
    vgpu_explain(&error,
                 "the host's driver could not bring the parked session back: %s failed with error "
                 "%d; tell the operator, and restart the program",
                 call, (int)result);
    vgpu_log(VGPU_LOG_ERROR, "%s", error.text);
    Vgpu__Cuda__VgpuRefusalRequest notification = VGPU__CUDA__VGPU_REFUSAL_REQUEST__INIT;
    notification.text = error.text;
    vgpu_job_send_now(job, VGPU__CUDA__METHOD__METHOD_vgpuRefusal, &notification.base);
    vgpu_session_end(VGPU_SYSTEM);
}

static void unlock_driver(struct vgpu_job *job)
{
    require(job, "cuCheckpointProcessUnlock",
            vgpu_driver.cuCheckpointProcessUnlock(getpid(), &(CUcheckpointUnlockArgs){0}));
}

static enum vgpu_obstacle note_refusal(const char *call, CUresult result)
{
    vgpu_log(VGPU_LOG_WARN, "it is not parked: %s failed with %s", call, name_of(result));
    return VGPU_OBSTACLE_DRIVER;
}

/* It waits for the work that is queued. */
static enum vgpu_obstacle lock_driver(int64_t deadline)
{
    int64_t left = VGPU_MAX(deadline - vgpu_now(), PATIENCE);
    CUcheckpointLockArgs arguments = {.timeoutMs = (unsigned)(left / VGPU_MILLISECOND)};
    CUresult result = vgpu_driver.cuCheckpointProcessLock(getpid(), &arguments);
    if (result == CUDA_ERROR_NOT_READY)
        return VGPU_OBSTACLE_BUSY;
    return result ? note_refusal("cuCheckpointProcessLock", result) : VGPU_OBSTACLE_NONE;
}

/* Only a synchronize shows a fault, and hands over what kernels printed. A program that exits while
 * parked makes none. The lock has shown that it won't wait. */
static enum vgpu_obstacle synchronize(struct vgpu_job *job)
{
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&job->session->lock);
    for (const struct vgpu_context *context = LIST_FIRST(&job->session->contexts.active);
         context && !result; context = LIST_NEXT(context, link)) {
        vgpu_context_bind(job, context->id);
        result = vgpu_driver.cuCtxSynchronize();
        vgpu_session_defer_error(job->session, (struct vgpu_failure){result, "work before parking",
                                                                     .context = context->id});
    }
    vgpu_quota_refresh(job);
    pthread_mutex_unlock(&job->session->lock);
    return result ? VGPU_OBSTACLE_FAULT : VGPU_OBSTACLE_NONE;
}

static enum vgpu_obstacle drain_and_lock(struct vgpu_job *job, const struct order *order)
{
    enum vgpu_obstacle obstacle = lock_driver(order->deadline);
    if (obstacle)
        return obstacle;
    unlock_driver(job);
    obstacle = synchronize(job);
    if (!obstacle && has_lapsed(job->session, order))
        obstacle = VGPU_OBSTACLE_BUSY;
    return obstacle ? obstacle : lock_driver(order->deadline);
}

struct measurement {
    uint64_t unused, own;
    bool has_own;
};

/* False if NVML gives no reading, without which the session could never be restored. */
static bool measure(const struct vgpu_tenancy *tenancy, struct measurement *each)
{
    for (size_t i = 0; i < tenancy->device_count; i++) {
        const char *uuid = tenancy->devices[i].uuid;
        if (!tenancy->seat->held[tenancy->devices[i].ordinal])
            continue;
        each[i].unused = vgpu_meter_unused(uuid);
        each[i].has_own = !tenancy->no_meter && vgpu_meter_read(uuid, &each[i].own);
        if (each[i].unused == VGPU_NO_READING)
            return false;
    }
    return true;
}

/* The charges are estimates, and the session can't have had more than is free once it has left.
 * What was freed meanwhile may include other sessions' memory. */
static void publish_footprint(const struct vgpu_tenancy *tenancy, const struct measurement *before)
{
    for (size_t i = 0; i < tenancy->device_count; i++) {
        unsigned ordinal = tenancy->devices[i].ordinal;
        uint64_t held = tenancy->seat->held[ordinal];
        uint64_t unused = held ? vgpu_meter_unused(tenancy->devices[i].uuid) : 0;
        uint64_t freed =
            unused == VGPU_NO_READING ? 0 : unused - VGPU_MIN(unused, before[i].unused);
        uint64_t measured = before[i].has_own
                                ? before[i].own
                                : VGPU_MIN(freed, held + VGPU_MAX(held / 4, UNCHARGED_MOST));
        tenancy->seat->room.footprint[ordinal] = VGPU_MAX(measured, VGPU_MIN(held, unused));
    }
}

static enum vgpu_obstacle checkpoint(struct vgpu_job *job)
{
    const struct vgpu_tenancy *tenancy = &job->session->tenancy;
    struct measurement before[VGPU_HOST_DEVICE_MAX] = {0};
    vgpu_meter_await(job->session);
    if (!measure(tenancy, before)) {
        unlock_driver(job);
        vgpu_log(VGPU_LOG_WARN, "a session is not parked, as NVML does not say what is free");
        return VGPU_OBSTACLE_DRIVER;
    }
    CUresult result =
        vgpu_driver.cuCheckpointProcessCheckpoint(getpid(), &(CUcheckpointCheckpointArgs){0});
    if (result != CUDA_SUCCESS) {
        unlock_driver(job);
        return note_refusal("cuCheckpointProcessCheckpoint", result);
    }
    publish_footprint(tenancy, before);
    return VGPU_OBSTACLE_NONE;
}

static enum vgpu_obstacle park(struct vgpu_job *job)
{
    struct vgpu_room *room = &job->session->tenancy.seat->room;
    struct order order = {.is_forced = room->order_is_forced, .calls = room->order_calls};
    order.deadline = vgpu_now() + (order.is_forced ? FORCED_PATIENCE : PATIENCE);
    enum vgpu_obstacle obstacle = pause_calls(job, &order);
    if (!obstacle)
        obstacle = drain_and_lock(job, &order);
    if (!obstacle)
        obstacle = checkpoint(job);
    if (obstacle)
        release_calls(job->session);
    return obstacle;
}

static void wake(struct vgpu_job *job)
{
    vgpu_grant_await_wake(job);
    require(job, "cuCheckpointProcessRestore",
            vgpu_driver.cuCheckpointProcessRestore(getpid(), &(CUcheckpointRestoreArgs){0}));
    unlock_driver(job);
    vgpu_grant_end_wake(job->session);
    release_calls(job->session);
}

static void *run(void *argument)
{
    struct vgpu_parking *parking = argument;
    struct vgpu_job job = vgpu_job_in_background(&parking->runner, "parking");
    struct vgpu_room *room = &job.session->tenancy.seat->room;
    for (;;) {
        uint32_t bell = room->bell, orders = room->orders;
        if (room->is_parked && parking->is_call_held) {
            wake(&job);
        } else if (!room->is_parked && orders != room->orders_answered) {
            enum vgpu_obstacle obstacle = park(&job);
            room->obstacle = obstacle;
            room->is_parked = !obstacle;
            room->orders_answered = orders;
            vgpu_grant_notify();
        } else {
            vgpu_bell_await(&room->bell, bell, 3600 * VGPU_SECOND);
        }
    }
    return NULL;
}

vgpu_status vgpu_parking_start(struct vgpu_session *session)
{
    if (!session->tenancy.seat->room.may_park)
        return VGPU_OK;
    struct vgpu_parking *parking = session->parking = calloc(1, sizeof *parking);
    if (!parking)
        return VGPU_NO_MEMORY;
    parking->runner.session = session;
    pthread_cond_init(&parking->released, NULL);
    return vgpu_thread_start("vgpu-park", run, parking);
}
