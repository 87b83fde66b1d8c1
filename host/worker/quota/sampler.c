#include "host/worker/quota/sampler.h"

#include "codec/base/clock.h"
#include "host/worker/core/driver_log.h"

#define REST_AFTER (100 * VGPU_MILLISECOND)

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

/* Adds its device to `busy`, and is false if it is idle. A query would spoil a capture. */
static bool sample_stream(struct vgpu_job *job, struct vgpu_sampled_stream stream, uint64_t *busy)
{
    struct vgpu_context *context;
    if (vgpu_context_enter(job, stream.context, &context) != CUDA_SUCCESS)
        return false;
    uint64_t bit = UINT64_C(1) << context->device;
    if (*busy & bit)
        return true;
    CUstreamCaptureStatus capture;
    bool is_busy = exists(job, context, stream.real) &&
                   vgpu_driver.cuStreamIsCapturing(stream.real, &capture) == CUDA_SUCCESS &&
                   capture == CU_STREAM_CAPTURE_STATUS_NONE &&
                   vgpu_driver.cuStreamQuery(stream.real) == CUDA_ERROR_NOT_READY;
    *busy |= is_busy ? bit : 0;
    return is_busy;
}

/* The latest stays even if it is idle, since its launch may have yet to reach the driver. */
static uint64_t find_busy_devices(struct vgpu_job *job, struct vgpu_sampler *sampler)
{
    uint64_t busy = 0;
    vgpu_driver_log_mute();
    sample_stream(job, sampler->latest, &busy);
    for (size_t i = sampler->earlier_count; i--;) {
        if (!sample_stream(job, sampler->earlier[i], &busy))
            sampler->earlier[i] = sampler->earlier[--sampler->earlier_count];
    }
    vgpu_driver_log_unmute_keeping_place();
    return busy;
}

/* While a call is under way, a query could block on the driver's locks with the session's held, or
 * meet a capture that is beginning or a context that is going. So the driver is not asked. */
static uint64_t presume_busy_devices(struct vgpu_job *job, const struct vgpu_sampler *sampler)
{
    const struct vgpu_handle *handle =
        vgpu_handle_find_as(job, VGPU_CONTEXT, sampler->latest.context);
    bool has_launched = job->session->tenancy.seat->launches != sampler->launches;
    if (!has_launched || !handle || !handle->context)
        return sampler->was_busy;
    return sampler->was_busy | UINT64_C(1) << handle->context->device;
}

/* Each end of the interval speaks for half of it. Work that waits for a slice is timed instead. */
static void add_time(const struct vgpu_tenancy *tenancy, uint64_t before, uint64_t now,
                     int64_t interval)
{
    for (size_t i = 0; i < tenancy->device_count; i++) {
        unsigned ordinal = tenancy->devices[i].ordinal;
        uint64_t halves = (before >> i & 1) + (now >> i & 1);
        if (halves && !tenancy->seat->demand[ordinal])
            tenancy->seat->sampled_nanoseconds[ordinal] += halves * (uint64_t)interval / 2;
    }
}

static enum vgpu_poll_result take_sample(struct vgpu_job *job)
{
    struct vgpu_session *session = job->session;
    struct vgpu_sampler *sampler = session->sampler;
    const struct vgpu_seat *seat = session->tenancy.seat;
    if (!sampler->latest.context)
        return VGPU_POLL_IDLE;
    bool is_in_call = seat->calls_begun != seat->calls_ended;
    uint64_t busy =
        is_in_call ? presume_busy_devices(job, sampler) : find_busy_devices(job, sampler);
    int64_t now = vgpu_now();
    add_time(&session->tenancy, sampler->was_busy, busy, now - sampler->sampled_at);
    if (busy || seat->launches != sampler->launches || is_in_call)
        sampler->active_at = now;
    sampler->launches = seat->launches;
    sampler->was_busy = busy;
    sampler->sampled_at = now;
    if (now - sampler->active_at < REST_AFTER)
        return VGPU_POLL_WAITING;
    sampler->latest = (struct vgpu_sampled_stream){0};
    return VGPU_POLL_IDLE;
}

/* A longer run needs fewer samples a second, and a pause that grows keeps no step with its loop. */
static const struct vgpu_poll_policy SAMPLER_POLICY = {
    .name = "the sampling of device time",
    .thread = VGPU_POLL_DRIVER,
    .poll = take_sample,
    .shortest = VGPU_MILLISECOND,
    .longest = 5 * VGPU_MILLISECOND,
    .divisor = 1024,
};

static void remember(struct vgpu_sampler *sampler, struct vgpu_sampled_stream stream)
{
    for (size_t i = 0; i < sampler->earlier_count; i++) {
        if (sampler->earlier[i].real == stream.real &&
            sampler->earlier[i].context == stream.context)
            return;
    }
    sampler->earlier_count -= sampler->earlier_count == VGPU_SAMPLED_MAX;
    sampler->earlier[sampler->earlier_count++] = stream;
}

void vgpu_sampler_follow(struct vgpu_session *session, struct vgpu_sampled_stream stream)
{
    struct vgpu_sampler *sampler = session->sampler;
    if (sampler->latest.context) {
        remember(sampler, sampler->latest);
    } else if (vgpu_poll_add(session->completion, &sampler->client, &SAMPLER_POLICY) == VGPU_OK) {
        sampler->sampled_at = sampler->active_at = vgpu_now();
        vgpu_poll_schedule(&sampler->client);
    } else {
        return;
    }
    sampler->latest = stream;
}

void vgpu_sampler_go_on(struct vgpu_session *session)
{
    struct vgpu_sampler *sampler = session->sampler;
    if (!sampler || !sampler->latest.context)
        return;
    sampler->sampled_at = vgpu_now();
    vgpu_poll_schedule(&sampler->client);
}
