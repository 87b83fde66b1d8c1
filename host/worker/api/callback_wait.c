#include "host/worker/api/callback_wait.h"

#include <stdlib.h>

#include "host/worker/api/callback.h"
#include "host/worker/core/context.h"
#include "host/worker/quota/sampler.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

enum {
    DEBT_MAX = 256,
    OWED_MAX = 8, /* by one stream or event */
};

struct vgpu_callback_debt {
    uint64_t owner;  /* the id of a stream or event */
    uint64_t serial; /* see vgpu_callback_open */
};

struct owed {
    size_t count;
    uint64_t serials[OWED_MAX];
};

/* Also drops all debts that have lapsed. */
static struct owed collect(struct vgpu_session *session, uint64_t owner, bool removes)
{
    struct owed owed = {0};
    size_t kept = 0;
    for (size_t i = 0; i < session->debt_count; i++) {
        struct vgpu_callback_debt debt = session->debts[i];
        if (!vgpu_callback_is_open(debt.serial))
            continue;
        if (debt.owner == owner)
            owed.serials[owed.count++] = debt.serial;
        if (debt.owner != owner || !removes)
            session->debts[kept++] = debt;
    }
    session->debt_count = kept;
    return owed;
}

static struct owed owed_by(struct vgpu_job *job, uint64_t owner)
{
    return collect(job->session, owner, false);
}

static bool has_room(const struct vgpu_session *session, size_t count)
{
    return session->debts && session->debt_count + count <= DEBT_MAX;
}

static void set_debts(struct vgpu_session *session, uint64_t owner, const struct owed *owed)
{
    collect(session, owner, true);
    for (size_t i = 0; i < owed->count; i++)
        session->debts[session->debt_count++] =
            (struct vgpu_callback_debt){owner, owed->serials[i]};
}

/* False if there are too many. */
static bool merge(struct owed *into, const struct owed *more)
{
    for (size_t i = 0; i < more->count; i++) {
        size_t at = 0;
        while (at < into->count && into->serials[at] != more->serials[i])
            at++;
        if (at == OWED_MAX)
            return false;
        into->serials[at] = more->serials[i];
        into->count = VGPU_MAX(into->count, at + 1);
    }
    return true;
}

static void await_one(void *serial)
{
    vgpu_callback_await((uintptr_t)serial);
}

static CUresult queue_waits(CUstream stream, const struct owed *owed)
{
    for (size_t i = 0; i < owed->count; i++)
        VGPU_CUDA_TRY(
            vgpu_driver.cuLaunchHostFunc(stream, await_one, (void *)(uintptr_t)owed->serials[i]));
    return CUDA_SUCCESS;
}

/* The event's own stream has moved on, so another records it again behind the waits. */
static CUresult delay_event(CUevent event, const struct owed *owed)
{
    CUstream stream;
    VGPU_CUDA_TRY(vgpu_driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CUresult result = vgpu_driver.cuStreamWaitEvent(stream, event, 0);
    if (result == CUDA_SUCCESS)
        result = queue_waits(stream, owed);
    if (result == CUDA_SUCCESS)
        result = vgpu_driver.cuEventRecord(event, stream);
    vgpu_driver.cuStreamDestroy(stream);
    return result;
}

/* Has the driver know of all that the stream or event owes. The debts stay if that fails. */
static CUresult settle(struct vgpu_job *job, uint64_t owner)
{
    struct owed owed = owed_by(job, owner);
    const struct vgpu_handle *handle = owed.count ? vgpu_handle_find(job, owner) : NULL;
    struct vgpu_context *context;
    if (!handle || vgpu_context_enter(job, handle->base.context, &context) != CUDA_SUCCESS) {
        collect(job->session, owner, true);
        return CUDA_SUCCESS;
    }
    void *real = handle->real;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    CUresult result = VGPU_UNLOCKED(job, vgpu_id_is(owner, VGPU_EVENT) ? delay_event(real, &owed)
                                                                       : queue_waits(real, &owed));
    vgpu_context_restore(job);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return result;
    /* Any other error is a fault, after which no work runs. */
    collect(job->session, owner, true);
    return CUDA_SUCCESS;
}

/* A graph, for one, could use it later without naming it. */
static CUresult stop_owing(struct vgpu_job *job, uint64_t id)
{
    VGPU_CUDA_TRY(settle(job, id));
    struct vgpu_handle *event = vgpu_handle_find_as(job, VGPU_EVENT, id);
    if (event)
        event->may_owe = false;
    return CUDA_SUCCESS;
}

void vgpu_callback_waits_note_use(struct vgpu_job *job, uint64_t id)
{
    switch (job->frame->method) {
    case VGPU__CUDA__METHOD__METHOD_cuLaunchHostFunc:
    case VGPU__CUDA__METHOD__METHOD_cuEventRecord:
    case VGPU__CUDA__METHOD__METHOD_cuStreamWaitEvent:
    case VGPU__CUDA__METHOD__METHOD_cuEventQuery:
    case VGPU__CUDA__METHOD__METHOD_cuEventSynchronize:
        return;
    case VGPU__CUDA__METHOD__METHOD_cuEventDestroy:
        collect(job->session, id, true);
        return;
    case VGPU__CUDA__METHOD__METHOD_vgpuRecordEarly:
        vgpu_coder_fail(&job->coder, settle(job, id));
        return;
    default:
        vgpu_coder_fail(&job->coder, stop_owing(job, id));
    }
}

CUresult vgpu_callback_waits_queue_all(struct vgpu_job *job)
{
    struct vgpu_session *session = job->session;
    for (size_t i = 0; i < session->debt_count;) {
        uint64_t owner = session->debts[i++].owner;
        if (vgpu_id_is(owner, VGPU_STREAM)) {
            VGPU_CUDA_TRY(settle(job, owner));
            i = 0;
        }
    }
    return CUDA_SUCCESS;
}

static bool is_outside_captures(struct vgpu_job *job, uint64_t id)
{
    const struct vgpu_handle *stream = vgpu_handle_find_as(job, VGPU_STREAM, id);
    CUstreamCaptureStatus status;
    return stream && !stream->doomed &&
           vgpu_driver.cuStreamIsCapturing(stream->real, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_NONE;
}

/* The legacy stream waits for a blocking stream without naming it. */
static bool stream_may_owe(struct vgpu_job *job)
{
    unsigned flags = 0;
    return !vgpu_job_is_waited(job) && is_outside_captures(job, job->stream) &&
           vgpu_driver.cuStreamGetFlags(job->real_stream, &flags) == CUDA_SUCCESS &&
           (flags & CU_STREAM_NON_BLOCKING);
}

CUresult vgpu_serve_cuLaunchHostFunc(struct vgpu_job *job, CUstream hStream, uint64_t callback)
{
    struct vgpu_session *session = job->session;
    VGPU_CUDA_TRY(vgpu_callbacks_prepare(session));
    if (!session->debts)
        session->debts = calloc(DEBT_MAX, sizeof *session->debts);
    uint64_t serial =
        has_room(session, 1) && stream_may_owe(job) ? vgpu_callback_open(callback) : 0;
    if (!serial) {
        VGPU_CUDA_TRY(settle(job, job->stream));
        return VGPU_AWAY(job, vgpu_driver.cuLaunchHostFunc(hStream, vgpu_callback_run,
                                                           (void *)(uintptr_t)callback));
    }
    CUresult result = VGPU_UNLOCKED(
        job, vgpu_driver.cuLaunchHostFunc(hStream, vgpu_callback_begin, (void *)(uintptr_t)serial));
    if (result == CUDA_SUCCESS) /* it runs after those that the stream owed */
        set_debts(session, job->stream, &(struct owed){1, {serial}});
    else
        vgpu_callback_cancel(serial);
    return result;
}

/* One that has a time, or that another process can see, must come after the function. */
CUresult vgpu_serve_cuEventCreate(struct vgpu_job *job, CUevent *phEvent, unsigned int Flags)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuEventCreate(phEvent, Flags)));
    VGPU_CUDA_TRY(vgpu_job_bind(job, *phEvent));
    vgpu_handle_find(job, job->new_id)->may_owe =
        (Flags & CU_EVENT_DISABLE_TIMING) && !(Flags & CU_EVENT_INTERPROCESS);
    return CUDA_SUCCESS;
}

static const struct vgpu_handle *event_that_may_owe(const struct vgpu_job *job)
{
    const struct vgpu_handle *event = vgpu_handle_find_as(job, VGPU_EVENT, job->event);
    return event && event->may_owe ? event : NULL;
}

CUresult vgpu_serve_cuEventRecord(struct vgpu_job *job, CUevent hEvent, CUstream hStream)
{
    if (!job->session->debt_count)
        return VGPU_AWAY(job, vgpu_driver.cuEventRecord(hEvent, hStream));
    if (!event_that_may_owe(job) || !has_room(job->session, OWED_MAX))
        VGPU_CUDA_TRY(settle(job, job->stream));
    struct owed owed = owed_by(job, job->stream);
    VGPU_CUDA_TRY(VGPU_UNLOCKED(job, vgpu_driver.cuEventRecord(hEvent, hStream)));
    set_debts(job->session, job->event, &owed);
    return CUDA_SUCCESS;
}

/* To wait for a captured event is to join its capture, in which a stream's waits can't be queued.
 */
static bool may_carry_debts_over_wait(struct vgpu_job *job)
{
    const struct vgpu_handle *event = event_that_may_owe(job);
    return event && (!event->recorded_in || is_outside_captures(job, event->recorded_in));
}

static CUresult wait_for_event(struct vgpu_job *job, CUstream hStream, CUevent hEvent,
                               unsigned int Flags)
{
    if (Flags)
        VGPU_CUDA_TRY(stop_owing(job, job->event));
    if (!job->session->debt_count)
        return VGPU_AWAY(job, vgpu_driver.cuStreamWaitEvent(hStream, hEvent, Flags));
    if (owed_by(job, job->stream).count && !may_carry_debts_over_wait(job))
        VGPU_CUDA_TRY(settle(job, job->stream));
    struct owed owed = owed_by(job, job->stream), more = owed_by(job, job->event);
    bool passes_on = more.count && has_room(job->session, OWED_MAX) && stream_may_owe(job) &&
                     merge(&owed, &more);
    if (!passes_on)
        VGPU_CUDA_TRY(settle(job, job->event));
    VGPU_CUDA_TRY(VGPU_UNLOCKED(job, vgpu_driver.cuStreamWaitEvent(hStream, hEvent, Flags)));
    if (passes_on)
        set_debts(job->session, job->stream, &owed);
    return CUDA_SUCCESS;
}

/* It may draw the stream into a capture. */
CUresult vgpu_serve_cuStreamWaitEvent(struct vgpu_job *job, CUstream hStream, CUevent hEvent,
                                      unsigned int Flags)
{
    vgpu_sampler_hold(job, job->stream_context, true);
    return vgpu_sampler_release(job->session, wait_for_event(job, hStream, hEvent, Flags));
}

CUresult vgpu_serve_cuEventQuery(struct vgpu_job *job, CUevent hEvent)
{
    struct owed owed = owed_by(job, job->event);
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuEventQuery(hEvent)));
    for (size_t i = 0; i < owed.count; i++) {
        if (vgpu_callback_is_open(owed.serials[i]))
            return CUDA_ERROR_NOT_READY;
    }
    return CUDA_SUCCESS;
}

static CUresult await_event(CUevent event, const struct owed *owed)
{
    VGPU_CUDA_TRY(vgpu_driver.cuEventSynchronize(event));
    for (size_t i = 0; i < owed->count; i++)
        vgpu_callback_await(owed->serials[i]);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuEventSynchronize(struct vgpu_job *job, CUevent hEvent)
{
    struct owed owed = owed_by(job, job->event);
    return VGPU_AWAY(job, await_event(hEvent, &owed));
}
