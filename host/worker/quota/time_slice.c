#include "host/worker/quota/time_slice.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "codec/base/clock.h"
#include "codec/base/thread.h"
#include "host/worker/core/context.h"
#include "host/worker/core/handles.h"
#include "proto/control.pb-c.h"

enum {
    BATCH_MAX = 256,
    MARK_MAX = 1024,
};

#define BATCH_TIME (10 * VGPU_MILLISECOND)
#define SHORTEST_PAUSE (50 * VGPU_MICROSECOND)
#define LONGEST_PAUSE VGPU_MILLISECOND
/* A waiting launch looks up this often, for what rings no bell. */
#define GLANCE (5 * VGPU_MILLISECOND)
/* Work that shows no progress may be waiting for a later launch, and nothing tells that from a long
 * kernel. So after a patience that grows to fit the session's kernels, launches trickle through. */
#define LEAST_PATIENCE VGPU_SECOND
#define MOST_PATIENCE (10 * VGPU_SECOND)
#define TRICKLE (250 * VGPU_MILLISECOND)

struct mark {
    uint64_t context;
    CUevent event;
    CUevent start; /* only under a cap, since it costs a second event */
};

/* Of one device. */
struct vgpu_time_slice_state {
    unsigned ordinal;
    unsigned waiting, launching; /* threads before the gate, and past it */
    unsigned launched, batch;    /* since the batch began, and at most */
    bool is_busy, lets_one_pass;
    int64_t began, charged_until, progressed, stall_deadline, patience;
    size_t mark_count;
    size_t stalled; /* the first so many marks hold up no batch */
    struct mark marks[MARK_MAX];
};

struct vgpu_gpu_timer {
    struct vgpu_runner runner;
    pthread_cond_t wanted;
    struct vgpu_time_slice_state *states[VGPU_HOST_DEVICE_MAX];
};

static enum vgpu_gate gate_of(const struct vgpu_session *session, unsigned ordinal)
{
    return session->tenancy.account->gates[ordinal];
}

/* Partner: host/daemon/tenant/time_slices.c, which stores the gate and then loads the demand. While
 * the gate is open the daemon looks by itself. */
static void declare(struct vgpu_session *session, const struct vgpu_time_slice_state *state)
{
    uint8_t demand = (uint8_t)((state->is_busy ? VGPU_DEMAND_BUSY : 0) |
                               (state->waiting ? VGPU_DEMAND_WANTS : 0));
    if (atomic_exchange(&session->tenancy.seat->demand[state->ordinal], demand) == demand ||
        gate_of(session, state->ordinal) != VGPU_GATE_CLOSED)
        return;
    Vgpu__WorkerDemand message = VGPU__WORKER_DEMAND__INIT;
    vgpu_status status =
        vgpu_worker_ipc_send(VGPU_WORKER_IPC_FD, VGPU__CONTROL_METHOD__CONTROL_WORKER_DEMAND,
                             &message.base, -1, VGPU_NEVER);
    if (status != VGPU_OK)
        vgpu_session_end(status);
}

static void recycle(struct vgpu_context *context, struct mark mark)
{
    if (mark.event)
        vgpu_context_recycle(context, mark.event);
    if (mark.start)
        vgpu_context_recycle(context, mark.start);
}

/* Whether every launch is still behind something else, such as a callback or a waited value. */
static bool has_none_started(struct vgpu_job *job, const struct vgpu_time_slice_state *state)
{
    struct vgpu_context *context;
    for (const struct mark *mark = state->marks; mark < state->marks + state->mark_count; mark++) {
        if (!mark->start || vgpu_context_enter(job, mark->context, &context) != CUDA_SUCCESS ||
            vgpu_driver.cuEventQuery(mark->start) != CUDA_ERROR_NOT_READY)
            return false;
    }
    return state->mark_count && !state->launching;
}

static bool has_passed(struct vgpu_job *job, struct mark mark)
{
    struct vgpu_context *context;
    if (vgpu_context_enter(job, mark.context, &context) != CUDA_SUCCESS ||
        vgpu_driver.cuEventQuery(mark.event) == CUDA_ERROR_NOT_READY)
        return false;
    recycle(context, mark);
    return true;
}

/* True if any mark has passed. One that is missed here behind an earlier one is found later. */
static bool sweep(struct vgpu_job *job, struct vgpu_time_slice_state *state)
{
    size_t count = state->mark_count, stalled = state->stalled, kept = 0;
    bool is_held_up = false;
    for (size_t i = 0; i < count; i++) {
        if (!is_held_up && has_passed(job, state->marks[i])) {
            state->stalled -= i < stalled;
        } else {
            is_held_up |= i >= stalled;
            state->marks[kept++] = state->marks[i];
        }
    }
    state->mark_count = kept;
    return kept < count;
}

static void note_progress(struct vgpu_time_slice_state *state, int64_t now)
{
    int64_t twice = 2 * (now - state->progressed);
    if (twice > state->patience)
        state->patience = VGPU_MIN(twice, MOST_PATIENCE);
    state->progressed = now;
    state->stall_deadline = now + state->patience;
}

static void end_batch(struct vgpu_time_slice_state *state, int64_t now)
{
    int64_t fitting = BATCH_TIME * state->launched / (now - state->began + 1);
    fitting = VGPU_MIN(fitting, VGPU_MIN(2 * state->batch, BATCH_MAX));
    state->batch = fitting > 1 ? (unsigned)fitting : 1;
    state->launched = 0;
}

static void keep_time(struct vgpu_job *job, struct vgpu_time_slice_state *state)
{
    struct vgpu_session *session = job->session;
    bool has_progressed = sweep(job, state);
    int64_t now = vgpu_now();
    if (has_progressed || !has_none_started(job, state))
        session->tenancy.account->busy_nanoseconds[state->ordinal] +=
            (uint64_t)(now - state->charged_until);
    state->charged_until = now;
    if (has_progressed)
        note_progress(state, now);
    if (now >= state->stall_deadline) {
        state->stalled = state->mark_count;
        state->lets_one_pass = true;
        state->stall_deadline = now + TRICKLE;
    }
    if (state->launching || state->mark_count > state->stalled)
        return;
    bool frees_waiter = state->launched && state->waiting;
    if (state->launched)
        end_batch(state, now);
    state->is_busy = state->mark_count;
    declare(session, state);
    if (frees_waiter && gate_of(session, state->ordinal) != VGPU_GATE_CLOSED)
        vgpu_seat_ring(session->tenancy.seat);
}

/* It polls, since waiting on one stream's event would hide another's, and may spin in the driver.
 */
static void *keep(void *argument)
{
    struct vgpu_gpu_timer *timer = argument;
    struct vgpu_session *session = timer->runner.session;
    struct vgpu_job job = {.session = session, .runner = &timer->runner};
    prctl(PR_SET_TIMERSLACK, 1000UL);
    vgpu_job_set_capture_mode(&job, CU_STREAM_CAPTURE_MODE_RELAXED);
    pthread_mutex_lock(&session->lock);
    for (;;) {
        int64_t latest = 0;
        for (size_t i = 0; i < session->tenancy.device_count; i++) {
            struct vgpu_time_slice_state *state = timer->states[i];
            if (state && state->is_busy)
                keep_time(&job, state);
            if (state && state->is_busy && state->progressed > latest)
                latest = state->progressed;
        }
        if (!latest) {
            pthread_cond_wait(&timer->wanted, &session->lock);
            continue;
        }
        int64_t pause = VGPU_MIN(SHORTEST_PAUSE + (vgpu_now() - latest) / 64, LONGEST_PAUSE);
        pthread_mutex_unlock(&session->lock);
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        pthread_mutex_lock(&session->lock);
    }
    return NULL;
}

/* A session that can't be timed must not run untimed. */
static struct vgpu_time_slice_state *state_of(struct vgpu_session *session, size_t device)
{
    struct vgpu_gpu_timer *timer = session->timer;
    if (!timer) {
        timer = session->timer = calloc(1, sizeof *timer);
        if (!timer)
            vgpu_session_end(VGPU_NO_MEMORY);
        timer->runner.session = session;
        pthread_cond_init(&timer->wanted, NULL);
        pthread_t thread;
        if (vgpu_thread_start(&thread, "vgpu-gpu-timer", keep, timer) != VGPU_OK)
            vgpu_session_end(VGPU_NO_MEMORY);
    }
    if (!timer->states[device]) {
        struct vgpu_time_slice_state *state = timer->states[device] = calloc(1, sizeof *state);
        if (!state)
            vgpu_session_end(VGPU_NO_MEMORY);
        state->ordinal = session->tenancy.devices[device].ordinal;
        state->batch = 1;
        state->patience = LEAST_PATIENCE;
    }
    return timer->states[device];
}

static bool may_pass(const struct vgpu_session *session, const struct vgpu_time_slice_state *state)
{
    bool is_open = gate_of(session, state->ordinal) == VGPU_GATE_OPEN;
    return (is_open && state->launched < state->batch) || (state->is_busy && state->lets_one_pass);
}

static void pass(struct vgpu_session *session, struct vgpu_time_slice_state *state)
{
    int64_t now = vgpu_now();
    if (!state->is_busy) {
        state->is_busy = true;
        state->charged_until = state->progressed = now;
        state->stall_deadline = now + state->patience;
        pthread_cond_signal(&session->timer->wanted);
    }
    if (!state->launched++)
        state->began = now;
    state->lets_one_pass = false;
    state->launching++;
}

static void await_bell(struct vgpu_job *job, uint32_t seen)
{
    vgpu_job_leave(job);
    vgpu_seat_await(job->session->tenancy.seat, seen, GLANCE);
    vgpu_job_return(job);
}

/* False if the tenant has become free. A launch that slips in as the gate closes is charged. */
static bool await_slice(struct vgpu_job *job, struct vgpu_time_slice_state *state)
{
    struct vgpu_session *session = job->session;
    bool is_free = false;
    state->waiting++;
    for (;;) {
        uint32_t bell = session->tenancy.seat->bell;
        declare(session, state);
        is_free = gate_of(session, state->ordinal) == VGPU_GATE_FREE;
        if (is_free || may_pass(session, state))
            break;
        await_bell(job, bell);
    }
    state->waiting--;
    if (!is_free)
        pass(session, state);
    declare(session, state);
    return !is_free;
}

/* A launch into a capture runs nothing. One that can't be asked about will fail. */
static bool will_run(CUstream stream)
{
    CUstreamCaptureStatus status;
    return vgpu_driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Null if it can't be recorded. It may go away. */
static CUevent record(struct vgpu_job *job, struct vgpu_time_slice slice)
{
    struct vgpu_context *context;
    CUevent event;
    /* Another thread may have begun a capture meanwhile. */
    if (vgpu_context_enter(job, slice.context, &context) != CUDA_SUCCESS ||
        !will_run(slice.stream) || vgpu_context_take_event(context, &event) != CUDA_SUCCESS)
        return NULL;
    CUresult recorded = VGPU_AWAY(job, vgpu_driver.cuEventRecord(event, slice.stream));
    if (vgpu_context_enter(job, slice.context, &context) != CUDA_SUCCESS)
        return NULL;
    if (recorded != CUDA_SUCCESS)
        vgpu_context_recycle(context, event);
    return recorded == CUDA_SUCCESS ? event : NULL;
}

struct vgpu_time_slice vgpu_time_slice_take(struct vgpu_job *job, uint64_t context, CUstream stream)
{
    struct vgpu_session *session = job->session;
    struct vgpu_time_slice slice = {NULL, context, stream, NULL};
    const struct vgpu_handle *handle = vgpu_handle_find(job, context);
    vgpu_seat_count(&session->tenancy.seat->launches);
    if (!handle || !handle->context)
        return slice;
    size_t device = (size_t)handle->context->device % session->tenancy.device_count;
    if (gate_of(session, session->tenancy.devices[device].ordinal) == VGPU_GATE_FREE ||
        !will_run(stream))
        return slice;
    struct vgpu_time_slice_state *state = state_of(session, device);
    slice.timed = await_slice(job, state) ? state : NULL;
    if (slice.timed && session->tenancy.account->is_capped) {
        slice.start = record(job, slice);
        vgpu_context_restore(job);
    }
    return slice;
}

/* For want of room. The one that takes its place is later, so the work is still timed. */
static void drop_newest_mark(struct vgpu_job *job, struct vgpu_time_slice_state *state)
{
    struct mark mark = state->marks[--state->mark_count];
    state->stalled = VGPU_MIN(state->stalled, state->mark_count);
    struct vgpu_context *context;
    if (vgpu_context_enter(job, mark.context, &context) == CUDA_SUCCESS)
        recycle(context, mark);
}

CUresult vgpu_time_slice_note(struct vgpu_job *job, struct vgpu_time_slice slice, CUresult result)
{
    struct vgpu_time_slice_state *state = slice.timed;
    if (!state)
        return result;
    struct mark mark = {slice.context, result ? NULL : record(job, slice), slice.start};
    struct vgpu_context *context;
    if (mark.event && state->mark_count == MARK_MAX)
        drop_newest_mark(job, state);
    if (mark.event)
        state->marks[state->mark_count++] = mark;
    else if (vgpu_context_enter(job, mark.context, &context) == CUDA_SUCCESS)
        recycle(context, mark);
    slice.timed->launching--;
    return result;
}

void vgpu_time_slice_forget_context(struct vgpu_session *session, uint64_t context)
{
    for (size_t i = 0; session->timer && i < session->tenancy.device_count; i++) {
        struct vgpu_time_slice_state *state = session->timer->states[i];
        if (!state)
            continue;
        size_t kept = 0, stalled = state->stalled;
        for (size_t j = 0; j < state->mark_count; j++) {
            if (state->marks[j].context != context)
                state->marks[kept++] = state->marks[j];
            else
                state->stalled -= j < stalled;
        }
        state->mark_count = kept;
    }
}
