#include "host/worker/quota/pending_free.h"

#include <stdlib.h>

#include "host/worker/core/context.h"
#include "host/worker/quota/quota.h"

enum {
    SWEEP_AT = 64
};

/* One stream's, up to its latest. */
struct vgpu_pending_free {
    LIST_ENTRY(vgpu_pending_free) link;
    uint64_t context, stream;
    CUevent
        reached; /* null if none could be recorded: it then lasts until the stream's next free */
    struct vgpu_kept kept;
};

static void enlist(struct vgpu_session *session, struct vgpu_pending_free *pending)
{
    LIST_INSERT_HEAD(&session->ledger.frees, pending, link);
    session->ledger.free_count++;
}

static void unlist(struct vgpu_session *session, struct vgpu_pending_free *pending)
{
    LIST_REMOVE(pending, link);
    session->ledger.free_count--;
}

static void destroy(struct vgpu_session *session, struct vgpu_pending_free *pending)
{
    vgpu_kept_drop(session, &pending->kept);
    free(pending);
}

static void recycle(struct vgpu_context *context, CUevent event)
{
    if (event)
        vgpu_context_recycle(context, event);
}

/* Takes over the event, which stands for all of the stream's frees so far. */
static void add(struct vgpu_job *job, struct vgpu_context *context, CUevent reached,
                struct vgpu_charge *charge)
{
    struct vgpu_ledger *ledger = &job->session->ledger;
    struct vgpu_pending_free *pending = LIST_FIRST(&ledger->frees);
    while (pending && (pending->context != context->id || pending->stream != job->stream))
        pending = LIST_NEXT(pending, link);
    if (pending) {
        recycle(context, pending->reached);
    } else if ((pending = calloc(1, sizeof *pending))) {
        pending->context = context->id;
        pending->stream = job->stream;
        enlist(job->session, pending);
    } else {
        recycle(context, reached);
        return;
    }
    pending->reached = reached;
    vgpu_kept_add(&pending->kept, charge);
}

void vgpu_pending_frees_add(struct vgpu_job *job, CUstream stream, struct vgpu_charge *charge)
{
    if (!charge || !vgpu_quota_is_set(job->session))
        return;
    if (job->session->ledger.free_count >= SWEEP_AT)
        vgpu_pending_frees_settle(job);
    struct vgpu_context *context;
    CUevent reached;
    if (vgpu_context_enter(job, job->stream_context, &context) != CUDA_SUCCESS)
        return;
    if (vgpu_context_take_event(context, &reached) != CUDA_SUCCESS)
        reached = NULL;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    vgpu_charge_share(charge);
    bool is_recorded =
        reached && VGPU_AWAY(job, vgpu_driver.cuEventRecord(reached, stream)) == CUDA_SUCCESS;
    if (vgpu_context_enter(job, job->stream_context, &context) == CUDA_SUCCESS) {
        if (!is_recorded)
            recycle(context, reached);
        add(job, context, is_recorded ? reached : NULL, charge);
    }
    vgpu_charge_drop(job->session, charge);
    vgpu_context_restore(job);
}

void vgpu_pending_frees_settle(struct vgpu_job *job)
{
    for (struct vgpu_pending_free *pending = LIST_FIRST(&job->session->ledger.frees), *next;
         pending; pending = next) {
        next = LIST_NEXT(pending, link);
        struct vgpu_context *context;
        vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
        if (!pending->reached ||
            vgpu_context_enter(job, pending->context, &context) != CUDA_SUCCESS ||
            vgpu_driver.cuEventQuery(pending->reached) != CUDA_SUCCESS)
            continue;
        vgpu_context_recycle(context, pending->reached);
        unlist(job->session, pending);
        destroy(job->session, pending);
    }
}

/* The oldest, so that another thread's new ones can't keep it from its turn. */
static struct vgpu_pending_free *take_oldest(struct vgpu_session *session)
{
    struct vgpu_pending_free *pending = LIST_FIRST(&session->ledger.frees);
    while (pending && LIST_NEXT(pending, link))
        pending = LIST_NEXT(pending, link);
    if (pending)
        unlist(session, pending);
    return pending;
}

void vgpu_pending_frees_await(struct vgpu_job *job)
{
    struct vgpu_pending_free *pending;
    for (size_t left = job->session->ledger.free_count;
         left && (pending = take_oldest(job->session)); left--) {
        struct vgpu_context *context;
        bool is_reached =
            pending->reached &&
            vgpu_context_enter(job, pending->context, &context) == CUDA_SUCCESS &&
            VGPU_AWAY(job, vgpu_driver.cuEventSynchronize(pending->reached)) == CUDA_SUCCESS;
        if (vgpu_context_enter(job, pending->context, &context) != CUDA_SUCCESS) {
            destroy(job->session, pending);
        } else if (is_reached) {
            vgpu_context_recycle(context, pending->reached);
            destroy(job->session, pending);
        } else {
            enlist(job->session, pending);
        }
    }
}

void vgpu_pending_frees_forget_context(struct vgpu_session *session, uint64_t context)
{
    for (struct vgpu_pending_free *pending = LIST_FIRST(&session->ledger.frees), *next; pending;
         pending = next) {
        next = LIST_NEXT(pending, link);
        if (pending->context == context) {
            unlist(session, pending);
            destroy(session, pending);
        }
    }
}
