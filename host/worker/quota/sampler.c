#include "host/worker/quota/sampler.h"

#include "codec/base/clock.h"
#include "host/worker/core/driver_log.h"

#define LONGEST_PAUSE (5 * VGPU_MILLISECOND)
#define REST_AFTER (100 * VGPU_MILLISECOND)

static bool is_stream(struct vgpu_sampled_stream stream, uint64_t context, CUstream real)
{
    return stream.context == context && stream.real == real && !stream.end;
}

static struct vgpu_sampled_stream take_earlier(struct vgpu_sampler *sampler, size_t index)
{
    struct vgpu_sampled_stream *at = &sampler->earlier[index], taken = *at;
    memmove(at, at + 1, (--sampler->earlier_count - index) * sizeof *at);
    return taken;
}

/* Its place among the earlier ones, or their count. */
static size_t find_earlier(const struct vgpu_sampler *sampler, uint64_t context, CUstream real)
{
    size_t i = 0;
    while (i < sampler->earlier_count && !is_stream(sampler->earlier[i], context, real))
        i++;
    return i;
}

/* With no room it replaces the newest, since the others were busy at the last sample. */
static void remember(struct vgpu_sampler *sampler, struct vgpu_sampled_stream stream)
{
    if (!stream.end && find_earlier(sampler, stream.context, stream.real) < sampler->earlier_count)
        return;
    if (sampler->earlier_count == VGPU_SAMPLED_MAX)
        vgpu_marker_destroy(sampler->earlier[--sampler->earlier_count].end);
    sampler->earlier[sampler->earlier_count++] = stream;
}

static uint64_t home_of(const struct vgpu_job *job, uint64_t context)
{
    return vgpu_objects_home(&job->session->objects, context);
}

static uint64_t device_bit(const struct vgpu_job *job, uint64_t id)
{
    const struct vgpu_context *context = vgpu_context_find(job, id);
    return context ? UINT64_C(1) << context->device : 0;
}

static bool exists(struct vgpu_job *job, const struct vgpu_context *context, CUstream real)
{
    if (!real || real == CU_STREAM_LEGACY)
        return true;
    const struct vgpu_handle *handle = vgpu_handle_of(job, VGPU_STREAM, real);
    for (size_t i = 0; !handle && i < VGPU_LANE_MAX; i++) {
        if (context->lane_streams[i].real == real)
            return true;
    }
    return handle && !handle->doomed;
}

static bool is_dying(const struct vgpu_job *job, uint64_t context)
{
    const struct vgpu_handle *own = vgpu_handle_find(job, context),
                             *home = vgpu_handle_find(job, home_of(job, context));
    return (own && own->doomed) || (home && home->doomed);
}

/* Without the lock. */
static CUresult query(struct vgpu_sampled_stream stream)
{
    CUstreamCaptureStatus capture;
    CUresult result = CUDA_SUCCESS;
    vgpu_driver_log_mute();
    if (stream.end)
        result = vgpu_driver.cuEventQuery(vgpu_marker_event(stream.end));
    else if (vgpu_driver.cuStreamIsCapturing(stream.real, &capture) == CUDA_SUCCESS &&
             capture == CU_STREAM_CAPTURE_STATUS_NONE)
        result = vgpu_driver.cuStreamQuery(stream.real);
    vgpu_driver_log_unmute_keeping_place();
    return result;
}

/* Even these two may wait for a lock in the driver. */
static CUresult query_in(CUcontext context, struct vgpu_sampled_stream stream)
{
    vgpu_driver_log_mute();
    CUresult result = vgpu_driver.cuThreadExchangeStreamCaptureMode(
        &(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    if (result == CUDA_SUCCESS)
        result = vgpu_driver.cuCtxSetCurrent(context);
    vgpu_driver_log_unmute_keeping_place();
    return result == CUDA_SUCCESS ? query(stream) : result;
}

static void ring(struct vgpu_sampler *sampler)
{
    if (sampler->waiters)
        vgpu_bell_ring(&sampler->bell);
}

/* Releases the lock. A context that is being destroyed can't be asked, and stays as it was. */
static bool is_busy(struct vgpu_job *job, struct vgpu_sampled_stream stream)
{
    struct vgpu_session *session = job->session;
    struct vgpu_sampler *sampler = session->sampler;
    const struct vgpu_context *context = vgpu_context_find(job, stream.context);
    if (is_dying(job, stream.context))
        return sampler->was_busy & device_bit(job, stream.context);
    if (!context || (!stream.end && !exists(job, context, stream.real)))
        return false;
    sampler->asked_in = home_of(job, stream.context);
    CUcontext real = vgpu_handle_find(job, stream.context)->real;
    CUresult result = VGPU_UNLOCKED(job, query_in(real, stream));
    sampler->met_free |= session->freeing_calls != 0;
    sampler->asked_in = 0;
    ring(sampler);
    return result == CUDA_ERROR_NOT_READY;
}

/* False if a call keeps it out. A stream is off the list while it is asked about, so that a launch
 * meanwhile puts it back whatever the answer. */
static bool find_busy_devices(struct vgpu_job *job, struct vgpu_sampler *sampler, uint64_t *busy)
{
    struct vgpu_sampled_stream stream = sampler->latest;
    if (sampler->holds)
        return false;
    if (is_busy(job, stream))
        *busy |= device_bit(job, stream.context);
    for (size_t left = sampler->earlier_count; left && sampler->earlier_count; left--) {
        if (sampler->holds)
            return false;
        stream = take_earlier(sampler, 0);
        if (is_busy(job, stream)) {
            *busy |= device_bit(job, stream.context);
            remember(sampler, stream);
        } else {
            vgpu_marker_destroy(stream.end);
        }
    }
    return true;
}

/* While the device has timed work, the timer counts all of its time. */
static void add_time(const struct vgpu_tenancy *tenancy, uint64_t devices, int64_t time)
{
    for (size_t i = 0; i < tenancy->device_count; i++) {
        unsigned ordinal = tenancy->devices[i].ordinal;
        if (devices >> i & 1 && !(tenancy->seat->demand[ordinal] & VGPU_DEMAND_BUSY))
            tenancy->seat->sampled_nanoseconds[ordinal] += (uint64_t)time;
    }
}

/* Each end of the interval speaks for half of it. That fails where a call has held up the answer,
 * since the work may have ended at any time in that call. Such time counts if the work outlasted
 * it, or if the call is one that waits for the work. `may_have_been` includes new launches. */
static void add_interval(const struct vgpu_session *session, uint64_t may_have_been, uint64_t busy,
                         int64_t now)
{
    const struct vgpu_sampler *sampler = session->sampler;
    int64_t held_up =
        VGPU_MAX(now - VGPU_MAX(sampler->tried_at, sampler->sampled_at) - LONGEST_PAUSE, 0);
    int64_t half = (now - sampler->sampled_at - held_up) / 2;
    add_time(&session->tenancy, sampler->was_busy, half);
    add_time(&session->tenancy, busy, half);
    add_time(&session->tenancy, sampler->met_free ? may_have_been : may_have_been & busy, held_up);
}

/* A launch in the latest stream tells nobody, and may return long after it was counted. */
static bool may_be_launching(const struct vgpu_session *session)
{
    const struct vgpu_seat *seat = session->tenancy.seat;
    const struct vgpu_sampler *sampler = session->sampler;
    return sampler->latest.context &&
           (seat->launches != sampler->launches || seat->calls_begun != seat->calls_ended);
}

static enum vgpu_poll_result take_sample(struct vgpu_job *job, int64_t began)
{
    struct vgpu_session *session = job->session;
    struct vgpu_sampler *sampler = session->sampler;
    if (!sampler->is_running || session->is_driver_locked)
        return VGPU_POLL_IDLE;
    if (!sampler->tried_at)
        sampler->tried_at = began;
    sampler->met_free |= session->freeing_calls != 0;
    uint64_t launches = session->tenancy.seat->launches, busy = 0;
    uint64_t launched_on = sampler->launched_on;
    if (launches != sampler->launches)
        launched_on |= device_bit(job, sampler->latest.context);
    sampler->launched_on = 0;
    if (!find_busy_devices(job, sampler, &busy)) {
        sampler->launched_on |= launched_on;
        return VGPU_POLL_WAITING;
    }
    int64_t now = vgpu_now();
    add_interval(session, sampler->was_busy | launched_on, busy, now);
    if (busy || sampler->earlier_count || may_be_launching(session))
        sampler->active_at = now;
    sampler->launches = launches;
    sampler->was_busy = busy;
    sampler->sampled_at = now;
    sampler->tried_at = 0;
    sampler->met_free = false;
    sampler->samples++;
    ring(sampler);
    if (now - sampler->active_at < REST_AFTER)
        return VGPU_POLL_WAITING;
    sampler->latest = (struct vgpu_sampled_stream){0};
    sampler->is_running = false;
    return VGPU_POLL_IDLE;
}

static enum vgpu_poll_result poll_streams(struct vgpu_job *job)
{
    int64_t began = vgpu_now();
    pthread_mutex_lock(&job->session->lock);
    enum vgpu_poll_result result = take_sample(job, began);
    pthread_mutex_unlock(&job->session->lock);
    return result;
}

/* A longer run needs fewer samples a second, and a pause that grows keeps no step with its loop. */
static const struct vgpu_poll_policy SAMPLER_POLICY = {
    .name = "the sampling of device time",
    .thread = VGPU_POLL_SAMPLER,
    .poll = poll_streams,
    .shortest = VGPU_MILLISECOND,
    .longest = LONGEST_PAUSE,
    .divisor = 1024,
};

/* For a launch in another stream, which is in the seat's count already. */
static void demote_latest(const struct vgpu_job *job, struct vgpu_sampler *sampler)
{
    if (job->session->tenancy.seat->launches - sampler->launches > 1)
        sampler->launched_on |= device_bit(job, sampler->latest.context);
    if (sampler->latest.context)
        remember(sampler, sampler->latest);
    sampler->latest = (struct vgpu_sampled_stream){0};
}

void vgpu_sampler_follow(struct vgpu_job *job, uint64_t context, CUstream real)
{
    struct vgpu_session *session = job->session;
    struct vgpu_sampler *sampler = session->sampler;
    if (!sampler->is_running) {
        if (vgpu_poll_add(session->completion, &sampler->client, &SAMPLER_POLICY) != VGPU_OK)
            return;
        sampler->is_running = true;
        sampler->launches = session->tenancy.seat->launches - 1;
        sampler->sampled_at = sampler->active_at = vgpu_now();
        vgpu_poll_schedule(&sampler->client);
    }
    demote_latest(job, sampler);
    sampler->latest = (struct vgpu_sampled_stream){context, real, NULL};
}

static void await_bell(struct vgpu_job *job, bool keeps_queue)
{
    struct vgpu_sampler *sampler = job->session->sampler;
    uint32_t seen = sampler->bell;
    sampler->waiters++;
    if (keeps_queue)
        VGPU_UNLOCKED(job, (vgpu_bell_await(&sampler->bell, seen, LONGEST_PAUSE), CUDA_SUCCESS));
    else
        VGPU_AWAY(job, (vgpu_bell_await(&sampler->bell, seen, LONGEST_PAUSE), CUDA_SUCCESS));
    sampler->waiters--;
}

/* It waits for no query in another context, which may be stuck until this one's work has run. */
void vgpu_sampler_hold(struct vgpu_job *job, uint64_t context, bool keeps_queue)
{
    struct vgpu_sampler *sampler = job->session->sampler;
    if (!sampler)
        return;
    sampler->holds++;
    while (sampler->asked_in && sampler->asked_in == home_of(job, context))
        await_bell(job, keeps_queue);
}

CUresult vgpu_sampler_release(struct vgpu_session *session, CUresult result)
{
    if (session->sampler)
        session->sampler->holds--;
    return result;
}

/* False if it was not followed. */
static bool stop_following(struct vgpu_sampler *sampler, uint64_t context, CUstream real)
{
    size_t index = find_earlier(sampler, context, real);
    bool is_earlier = index < sampler->earlier_count;
    bool is_latest = context && is_stream(sampler->latest, context, real);
    if (is_earlier)
        take_earlier(sampler, index);
    if (is_latest)
        sampler->latest = (struct vgpu_sampled_stream){0};
    return is_earlier || is_latest;
}

bool vgpu_sampler_note_timed(struct vgpu_job *job, uint64_t context, CUstream real)
{
    struct vgpu_sampler *sampler = job->session->sampler;
    if (!sampler || !sampler->is_running)
        return false;
    bool was_followed = stop_following(sampler, context, real);
    demote_latest(job, sampler);
    return was_followed || (sampler->was_busy | sampler->launched_on) & device_bit(job, context);
}

/* Null if the stream is idle. Releases the lock. */
static struct vgpu_marker *mark_end(struct vgpu_job *job, struct vgpu_sampled_stream stream)
{
    struct vgpu_context *context;
    if (is_dying(job, stream.context) ||
        vgpu_context_enter(job, stream.context, &context) != CUDA_SUCCESS)
        return NULL;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    return VGPU_AWAY(job, query(stream)) == CUDA_ERROR_NOT_READY
               ? vgpu_marker_record(job, stream.context, stream.real)
               : NULL;
}

void vgpu_sampler_outlive_stream(struct vgpu_job *job, uint64_t context, CUstream real)
{
    struct vgpu_sampler *sampler = job->session->sampler;
    if (!sampler || !sampler->is_running || !real || real == CU_STREAM_LEGACY)
        return;
    struct vgpu_sampled_stream stream = {context, real, NULL};
    vgpu_sampler_hold(job, context, false);
    if (stop_following(sampler, context, real) && (stream.end = mark_end(job, stream)))
        remember(sampler, stream);
    vgpu_sampler_release(job->session, CUDA_SUCCESS);
}

/* The last sample stands for as long as the driver takes, so it must be a fresh one. */
void vgpu_sampler_drain_context(struct vgpu_job *job, uint64_t context)
{
    struct vgpu_sampler *sampler = job->session->sampler;
    if (!sampler || !sampler->is_running)
        return;
    uint64_t fresh = sampler->samples + 1 + (sampler->tried_at != 0);
    for (int64_t deadline = vgpu_now() + 4 * LONGEST_PAUSE;
         sampler->is_running && sampler->samples < fresh && vgpu_now() < deadline;) {
        vgpu_poll_wake(&sampler->client);
        await_bell(job, false);
    }
    vgpu_sampler_hold(job, context, false);
    vgpu_sampler_release(job->session, CUDA_SUCCESS);
}

void vgpu_sampler_forget_context(struct vgpu_session *session, uint64_t context)
{
    struct vgpu_sampler *sampler = session->sampler;
    if (!sampler)
        return;
    if (sampler->latest.context == context)
        sampler->latest = (struct vgpu_sampled_stream){0};
    for (size_t i = sampler->earlier_count; i--;) {
        if (sampler->earlier[i].context == context)
            vgpu_marker_destroy(take_earlier(sampler, i).end);
    }
}

void vgpu_sampler_go_on(struct vgpu_session *session)
{
    struct vgpu_sampler *sampler = session->sampler;
    if (!sampler || !sampler->is_running)
        return;
    if (session->is_driver_locked) {
        sampler->sampled_at = vgpu_now();
        sampler->tried_at = 0;
    }
    vgpu_poll_schedule(&sampler->client);
}
