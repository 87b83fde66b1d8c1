#include "host/worker/quota/pending_free.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "host/worker/core/completion.h"
#include "host/worker/quota/gang.h"

#define GANG_PATIENCE (5 * VGPU_SECOND)

enum {
    SWEEP_AT = 64
};

/* All of one stream's pending frees. */
struct vgpu_pending_free {
    LIST_ENTRY(vgpu_pending_free) link;
    uint64_t context, stream;
    struct vgpu_marker
        *marker; /* after the latest; if null, they last until the stream's next free */
    struct vgpu_kept kept;
};

static void enlist(struct vgpu_session *session, struct vgpu_pending_free *pending)
{
    LIST_INSERT_HEAD(&session->ledger->frees, pending, link);
    session->ledger->free_count++;
}

static void unlist(struct vgpu_session *session, struct vgpu_pending_free *pending)
{
    LIST_REMOVE(pending, link);
    session->ledger->free_count--;
}

static void destroy(struct vgpu_session *session, struct vgpu_pending_free *pending)
{
    vgpu_marker_destroy(pending->marker);
    vgpu_kept_drop(session, &pending->kept);
    free(pending);
}

/* Takes over the marker, which stands for all of the stream's frees so far. */
static void add(struct vgpu_job *job, struct vgpu_marker *marker, struct vgpu_charge *charge)
{
    struct vgpu_pending_free *pending = LIST_FIRST(&job->session->ledger->frees);
    while (pending && (pending->context != job->stream_context || pending->stream != job->stream))
        pending = LIST_NEXT(pending, link);
    if (pending) {
        vgpu_marker_destroy(pending->marker);
    } else if ((pending = calloc(1, sizeof *pending))) {
        pending->context = job->stream_context;
        pending->stream = job->stream;
        enlist(job->session, pending);
    } else {
        vgpu_marker_destroy(marker);
        return;
    }
    pending->marker = marker;
    vgpu_kept_add(&pending->kept, charge);
}

void vgpu_pending_frees_add(struct vgpu_job *job, CUstream stream, struct vgpu_charge *charge)
{
    if (!charge || !vgpu_ledger_has_limit(job->session))
        return;
    if (job->session->ledger->free_count >= SWEEP_AT)
        vgpu_pending_frees_refresh(job);
    struct vgpu_context *context;
    if (vgpu_context_enter(job, job->stream_context, &context) != CUDA_SUCCESS)
        return;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    vgpu_charge_share(charge);
    struct vgpu_marker *marker = vgpu_marker_record(job, job->stream_context, stream);
    if (vgpu_context_enter(job, job->stream_context, &context) == CUDA_SUCCESS)
        add(job, marker, charge);
    else
        vgpu_marker_destroy(marker);
    vgpu_charge_drop(job->session, charge);
    vgpu_context_restore(job);
}

void vgpu_pending_frees_refresh(struct vgpu_job *job)
{
    for (struct vgpu_pending_free *pending = LIST_FIRST(&job->session->ledger->frees), *next;
         pending; pending = next) {
        next = LIST_NEXT(pending, link);
        vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
        if (!pending->marker || vgpu_marker_query(job, pending->marker) != VGPU_MARKER_REACHED)
            continue;
        unlist(job->session, pending);
        destroy(job->session, pending);
    }
}

/* The oldest, so that another thread's new ones can't starve it. */
static struct vgpu_pending_free *take_oldest(struct vgpu_session *session)
{
    struct vgpu_pending_free *pending = LIST_FIRST(&session->ledger->frees);
    while (pending && LIST_NEXT(pending, link))
        pending = LIST_NEXT(pending, link);
    if (pending)
        unlist(session, pending);
    return pending;
}

/* In a gang, a free may be behind a collective that needs this very thread to go on. */
static bool await_marker(struct vgpu_job *job, const struct vgpu_marker *marker, int64_t deadline)
{
    if (!vgpu_is_in_gang(job->session))
        return vgpu_marker_await(job, marker) == VGPU_MARKER_REACHED;
    enum vgpu_marker_state state;
    while ((state = vgpu_marker_query(job, marker)) == VGPU_MARKER_PENDING &&
           vgpu_now() < deadline) {
        vgpu_job_leave(job);
        nanosleep(&(struct timespec){.tv_nsec = VGPU_MILLISECOND}, NULL);
        vgpu_job_return(job);
    }
    return state == VGPU_MARKER_REACHED;
}

void vgpu_pending_frees_await(struct vgpu_job *job)
{
    int64_t deadline = vgpu_now() + GANG_PATIENCE;
    struct vgpu_pending_free *pending;
    for (size_t left = job->session->ledger->free_count;
         left && (pending = take_oldest(job->session)); left--) {
        struct vgpu_context *context;
        bool is_reached = pending->marker && await_marker(job, pending->marker, deadline);
        if (is_reached || vgpu_context_enter(job, pending->context, &context) != CUDA_SUCCESS)
            destroy(job->session, pending);
        else
            enlist(job->session, pending);
    }
}

void vgpu_pending_frees_forget_context(struct vgpu_session *session, uint64_t context)
{
    for (struct vgpu_pending_free *pending = LIST_FIRST(&session->ledger->frees), *next; pending;
         pending = next) {
        next = LIST_NEXT(pending, link);
        if (pending->context == context) {
            unlist(session, pending);
            destroy(session, pending);
        }
    }
}
