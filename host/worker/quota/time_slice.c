#include "host/worker/quota/time_slice.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "host/common/worker_ipc.h"
#include "host/worker/core/completion.h"
#include "host/worker/quota/gang.h"
#include "host/worker/quota/sampler.h"
#include "proto/control.pb-c.h"

enum {
    BATCH_MAX = 256,
    RUNNING_MAX = 1024,
};

#define BATCH_TIME (10 * VGPU_MILLISECOND)
/* A waiting launch rechecks this often, since not every change rings the seat's bell. */
#define RECHECK_INTERVAL (5 * VGPU_MILLISECOND)
/* And this often while others of its gang are busy, since they ring no bell. */
#define GANG_RECHECK_INTERVAL (200 * VGPU_MICROSECOND)
/* Work that shows no progress may be waiting for a later launch, and nothing tells that from a long
 * kernel. So after a patience that grows to fit the session's kernels, launches trickle through. */
#define LEAST_PATIENCE VGPU_SECOND
#define MOST_PATIENCE (10 * VGPU_SECOND)
#define TRICKLE (250 * VGPU_MILLISECOND)

struct timed_launch {
    struct vgpu_marker *start; /* only under a cap or in a gang, since it costs a second event */
    struct vgpu_marker *end;
};

/* Of one device. */
struct vgpu_time_slice_state {
    unsigned ordinal;
    struct vgpu_gang_member member;
    unsigned waiting, launching; /* threads before the gate, and past it */
    unsigned launched, batch;    /* since the batch began, and at most */
    bool is_busy, lets_one_pass;
    bool follows_sampled_work; /* which is usage, though no timed launch may have started */
    int64_t began, charged_until, progressed, stall_deadline, patience;
    size_t running_count;
    size_t stalled; /* the first so many of `running` hold up no batch */
    struct timed_launch running[RUNNING_MAX];
};

struct vgpu_gpu_timer {
    struct vgpu_poll_client client;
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
    if (demand && vgpu_is_in_gang(session))
        demand |= VGPU_DEMAND_IN_GANG;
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

static void forget(struct timed_launch launch)
{
    vgpu_marker_destroy(launch.start);
    vgpu_marker_destroy(launch.end);
}

/* Whether every launch is still behind something else, such as a callback or a waited value. */
static bool has_none_started(struct vgpu_job *job, const struct vgpu_time_slice_state *state)
{
    for (size_t i = 0; i < state->running_count; i++) {
        const struct vgpu_marker *start = state->running[i].start;
        if (!start || vgpu_marker_query(job, start) != VGPU_MARKER_PENDING)
            return false;
    }
    return state->running_count && !state->launching;
}

static bool has_ended(struct vgpu_job *job, struct timed_launch launch)
{
    enum vgpu_marker_state state = vgpu_marker_query(job, launch.end);
    return state == VGPU_MARKER_REACHED || state == VGPU_MARKER_FAILED;
}

/* True if any launch has ended. One that is missed here behind an earlier one is found later. */
static bool sweep(struct vgpu_job *job, struct vgpu_time_slice_state *state)
{
    size_t count = state->running_count, stalled = state->stalled, kept = 0;
    bool is_held_up = false;
    for (size_t i = 0; i < count; i++) {
        if (!is_held_up && has_ended(job, state->running[i])) {
            forget(state->running[i]);
            state->stalled -= i < stalled;
        } else {
            is_held_up |= i >= stalled;
            state->running[kept++] = state->running[i];
        }
    }
    state->running_count = kept;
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

/* True if a launch has ended. */
static bool account_time(struct vgpu_job *job, struct vgpu_time_slice_state *state)
{
    struct vgpu_session *session = job->session;
    int64_t looked = vgpu_now();
    bool has_progressed = sweep(job, state);
    int64_t now = vgpu_now();
    bool has_started = has_progressed || !has_none_started(job, state);
    uint64_t passed = (uint64_t)(now - state->charged_until);
    if (has_started)
        session->tenancy.account->busy_nanoseconds[state->ordinal] += passed;
    if (has_started || state->follows_sampled_work)
        session->tenancy.seat->timed_nanoseconds[state->ordinal] += passed;
    state->follows_sampled_work &= state->running_count != 0;
    state->charged_until = now;
    if (has_progressed)
        note_progress(state, now);
    vgpu_gang_report(session, &state->member, has_started, state->progressed, looked);
    if (now >= state->stall_deadline) {
        state->stalled = state->running_count;
        state->lets_one_pass = true;
        state->stall_deadline = now + TRICKLE;
    }
    if (state->launching || state->running_count > state->stalled) {
        declare(session, state); /* it may have joined the gang */
        return has_progressed;
    }
    bool frees_waiter = state->launched && state->waiting;
    if (state->launched)
        end_batch(state, now);
    state->is_busy = state->running_count;
    declare(session, state);
    if (frees_waiter &&
        (gate_of(session, state->ordinal) != VGPU_GATE_CLOSED || vgpu_is_in_gang(session)))
        vgpu_bell_ring(&session->tenancy.seat->bell);
    return has_progressed;
}

/* It polls, since waiting on one stream's event would hide another's, and may spin
 * in the driver. */
static enum vgpu_poll_result poll_devices(struct vgpu_job *job)
{
    bool is_busy = false, has_progressed = false;
    for (size_t i = 0; i < job->session->tenancy.device_count; i++) {
        struct vgpu_time_slice_state *state = job->session->timer->states[i];
        if (state && state->is_busy) {
            has_progressed |= account_time(job, state);
            is_busy |= state->is_busy;
        }
    }
    return !is_busy ? VGPU_POLL_IDLE : has_progressed ? VGPU_POLL_PROGRESS : VGPU_POLL_WAITING;
}

static const struct vgpu_poll_policy TIMER_POLICY = {
    .name = "the GPU timer",
    .thread = VGPU_POLL_DRIVER,
    .poll = poll_devices,
    .shortest = 50 * VGPU_MICROSECOND,
    .longest = VGPU_MILLISECOND,
    .divisor = 64,
};

/* A session that can't be timed must not run untimed. */
static struct vgpu_time_slice_state *state_of(struct vgpu_session *session, size_t device)
{
    struct vgpu_gpu_timer *timer = session->timer;
    if (!timer) {
        timer = session->timer = calloc(1, sizeof *timer);
        if (!timer)
            vgpu_session_end(VGPU_NO_MEMORY);
        vgpu_session_require(vgpu_poll_add(session->completion, &timer->client, &TIMER_POLICY));
    }
    if (!timer->states[device]) {
        struct vgpu_time_slice_state *state = timer->states[device] = calloc(1, sizeof *state);
        if (!state)
            vgpu_session_end(VGPU_NO_MEMORY);
        state->ordinal = state->member.ordinal = session->tenancy.devices[device].ordinal;
        state->batch = 1;
        state->patience = LEAST_PATIENCE;
    }
    return timer->states[device];
}

static bool may_pass(const struct vgpu_time_slice_state *state, enum vgpu_gate gate,
                     enum vgpu_gang_need need)
{
    if (state->is_busy ? state->lets_one_pass : need == VGPU_GANG_STALLED)
        return true;
    return (gate == VGPU_GATE_OPEN || need == VGPU_GANG_AHEAD) && state->launched < state->batch;
}

static void pass(struct vgpu_session *session, struct vgpu_time_slice_state *state)
{
    int64_t now = vgpu_now();
    if (!state->is_busy) {
        state->is_busy = true;
        state->charged_until = state->progressed = now;
        state->stall_deadline = now + state->patience;
        vgpu_poll_wake(&session->timer->client);
    }
    if (!state->launched++)
        state->began = now;
    state->lets_one_pass = false;
    state->launching++;
}

static void await_bell(struct vgpu_job *job, uint32_t seen, int64_t interval)
{
    vgpu_job_leave(job);
    vgpu_bell_await(&job->session->tenancy.seat->bell, seen, interval);
    vgpu_job_return(job);
}

/* False if the tenant has become free. A launch that slips in as the gate closes is charged. */
static bool await_slice(struct vgpu_job *job, struct vgpu_time_slice_state *state)
{
    struct vgpu_session *session = job->session;
    enum vgpu_gate gate;
    enum vgpu_gang_need need;
    state->waiting++;
    for (;;) {
        uint32_t bell = session->tenancy.seat->bell;
        declare(session, state);
        gate = gate_of(session, state->ordinal);
        need = gate == VGPU_GATE_CLOSED && vgpu_is_in_gang(session)
                   ? vgpu_gang_need(session, &state->member, state->progressed)
                   : VGPU_GANG_IDLE;
        if (gate == VGPU_GATE_FREE || may_pass(state, gate, need))
            break;
        await_bell(job, bell, need == VGPU_GANG_IDLE ? RECHECK_INTERVAL : GANG_RECHECK_INTERVAL);
    }
    state->waiting--;
    if (gate != VGPU_GATE_FREE) {
        vgpu_gang_count(session, &state->member,
                        gate == VGPU_GATE_CLOSED && need != VGPU_GANG_AHEAD, state->progressed);
        pass(session, state);
    }
    declare(session, state);
    return gate != VGPU_GATE_FREE;
}

/* A launch into a capture runs nothing. One that can't be asked about will fail. */
static bool will_run(CUstream stream)
{
    CUstreamCaptureStatus status;
    return vgpu_driver.cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Null if it can't be recorded. May release the lock. */
static struct vgpu_marker *record(struct vgpu_job *job, struct vgpu_time_slice slice)
{
    struct vgpu_context *context;
    /* Another thread may have begun a capture meanwhile. */
    if (vgpu_context_enter(job, slice.context, &context) != CUDA_SUCCESS || !will_run(slice.stream))
        return NULL;
    return vgpu_marker_record(job, slice.context, slice.stream);
}

struct vgpu_time_slice vgpu_time_slice_take(struct vgpu_job *job, uint64_t context, CUstream stream)
{
    struct vgpu_session *session = job->session;
    struct vgpu_time_slice slice = {NULL, context, stream, NULL};
    const struct vgpu_context *found = vgpu_context_find(job, context);
    vgpu_seat_count(&session->tenancy.seat->launches);
    if (!found)
        return slice;
    size_t device = (size_t)found->device % session->tenancy.device_count;
    session->launched_on |= UINT64_C(1) << device;
    if (gate_of(session, session->tenancy.devices[device].ordinal) == VGPU_GATE_FREE ||
        !will_run(stream))
        return slice;
    struct vgpu_time_slice_state *state = state_of(session, device);
    slice.timed = await_slice(job, state) ? state : NULL;
    if (slice.timed && (session->tenancy.account->is_capped || vgpu_is_in_gang(session))) {
        slice.start = record(job, slice);
        vgpu_context_restore(job);
    }
    return slice;
}

static void add_launch(struct vgpu_time_slice_state *state, struct timed_launch launch)
{
    /* With no room, it replaces the newest. It ends later, so the work is still timed. */
    if (state->running_count == RUNNING_MAX) {
        forget(state->running[--state->running_count]);
        state->stalled = VGPU_MIN(state->stalled, state->running_count);
    }
    state->running[state->running_count++] = launch;
}

CUresult vgpu_time_slice_note(struct vgpu_job *job, struct vgpu_time_slice slice, CUresult result)
{
    if (!slice.timed) {
        if (result == CUDA_SUCCESS)
            vgpu_sampler_note(job, slice.context, slice.stream);
        return result;
    }
    struct timed_launch launch = {slice.start, result ? NULL : record(job, slice)};
    if (launch.end) {
        add_launch(slice.timed, launch);
        slice.timed->follows_sampled_work |=
            vgpu_sampler_note_timed(job, slice.context, slice.stream);
    } else {
        forget(launch);
    }
    slice.timed->launching--;
    return result;
}
