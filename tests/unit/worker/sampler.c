/* How the sampler and the GPU timer divide a session's device time between them. */
#include "host/worker/quota/sampler.h"

#include <unistd.h>

#include "codec/base/clock.h"
#include "host/worker/quota/time_slice.h"
#include "tests/unit/worker/fixture.h"

TestSuite(sampler, .timeout = TIMEOUT);

#define HELD_UP (20 * VGPU_MILLISECOND)

static struct vgpu_sampler sampler;
static struct vgpu_lane lane;

static CUresult never_capture(CUstream stream, CUstreamCaptureStatus *status)
{
    (void)stream;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

static CUresult stay_busy(CUstream stream)
{
    (void)stream;
    return CUDA_ERROR_NOT_READY;
}

/* The kernel never ends. */
static void launch(struct vgpu_job *job, uint64_t context, enum vgpu_gate gate)
{
    struct vgpu_tenancy *tenancy = &job->session->tenancy;
    for (size_t i = 0; i < tenancy->device_count; i++)
        tenancy->account->gates[tenancy->devices[i].ordinal] = (uint8_t)gate;
    struct vgpu_time_slice slice = vgpu_time_slice_take(job, context, NULL);
    cr_assert_eq(vgpu_time_slice_note(job, slice, CUDA_SUCCESS), CUDA_SUCCESS);
}

static struct vgpu_job *open_sampled_session(void)
{
    struct vgpu_job *job = open_session();
    vgpu_driver.cuStreamIsCapturing = never_capture;
    vgpu_driver.cuStreamQuery = stay_busy;
    job->session->sampler = &sampler;
    job->lane = &lane;
    return job;
}

static void await_samples_or_rest(struct vgpu_job *job, uint64_t count)
{
    for (uint64_t last = sampler.samples + count; sampler.is_running && sampler.samples < last;)
        VGPU_UNLOCKED(job, (usleep(1000), CUDA_SUCCESS));
}

/* Or the interval after each timed burst would be counted as well. */
Test(sampler, leaves_a_stream_to_the_timer_after_a_timed_launch)
{
    struct vgpu_job *job = open_sampled_session();
    uint64_t context = open_context(job, 1);
    launch(job, context, VGPU_GATE_FREE);
    await_samples_or_rest(job, 2);
    cr_assert(sampler.was_busy);
    launch(job, context, VGPU_GATE_OPEN);
    await_samples_or_rest(job, 2);
    cr_assert_not(sampler.was_busy);
    await_samples_or_rest(job, UINT32_MAX);
}

Test(sampler, counts_earlier_work_while_a_launch_waits_for_its_slice)
{
    struct vgpu_job *job = open_sampled_session();
    struct vgpu_tenancy *tenancy = &job->session->tenancy;
    unsigned ordinal = tenancy->devices[0].ordinal;
    launch(job, open_context(job, 1), VGPU_GATE_FREE);
    tenancy->seat->demand[ordinal] = VGPU_DEMAND_WANTS;
    await_samples_or_rest(job, 2);
    uint64_t sampled = tenancy->seat->sampled_nanoseconds[ordinal];
    cr_assert_gt(sampled, 0);
    tenancy->seat->demand[ordinal] = VGPU_DEMAND_BUSY;
    await_samples_or_rest(job, 2);
    cr_assert_eq(tenancy->seat->sampled_nanoseconds[ordinal], sampled, "the timer counts this");
}

static void await_timed_work(struct vgpu_job *job)
{
    const struct vgpu_tenancy *tenancy = &job->session->tenancy;
    unsigned ordinal = tenancy->devices[0].ordinal;
    uint64_t before = tenancy->seat->timed_nanoseconds[ordinal];
    while (tenancy->seat->timed_nanoseconds[ordinal] == before)
        VGPU_UNLOCKED(job, (usleep(1000), CUDA_SUCCESS));
}

Test(sampler, leaves_no_work_uncounted_ahead_of_a_capped_launch)
{
    struct vgpu_job *job = open_sampled_session();
    struct vgpu_tenancy *tenancy = &job->session->tenancy;
    uint64_t context = open_context(job, 1);
    launch(job, context, VGPU_GATE_FREE);
    tenancy->account->is_capped = true;
    launch(job, context, VGPU_GATE_OPEN);
    await_timed_work(job);
}

Test(sampler, nor_ahead_of_one_in_another_stream)
{
    struct vgpu_job *job = open_sampled_session();
    launch(job, open_context(job, 1), VGPU_GATE_FREE);
    await_samples_or_rest(job, 2);
    job->session->tenancy.account->is_capped = true;
    launch(job, open_context(job, 2), VGPU_GATE_OPEN);
    await_timed_work(job);
}

static CUresult end_in_a_long_free(CUstream stream)
{
    (void)stream;
    usleep(HELD_UP / VGPU_MICROSECOND);
    return CUDA_SUCCESS;
}

Test(sampler, counts_a_launch_that_a_free_waits_for_after_one_on_another_device)
{
    struct vgpu_job *job = open_sampled_session();
    struct vgpu_tenancy *tenancy = &job->session->tenancy;
    uint64_t first = open_context(job, 1), second = open_context(job, 2);
    vgpu_context_find(job, second)->device = 1;
    vgpu_driver.cuStreamQuery = end_in_a_long_free;
    job->session->freeing_calls++;
    launch(job, second, VGPU_GATE_FREE);
    launch(job, first, VGPU_GATE_FREE);
    await_samples_or_rest(job, 1);
    cr_assert_geq(tenancy->seat->sampled_nanoseconds[tenancy->devices[1].ordinal], HELD_UP);
}
