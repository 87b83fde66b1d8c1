#include "stub/cuda/memory/late_read.h"

#include <stdlib.h>

#include "proto/stub_callers.h"
#include "stub/cuda/core/step.h"
#include "stub/cuda/memory/twin_exchange.h"
#include "stub/cuda/memory/twin_state.h"

pthread_mutex_t vgpu_late_read_lock = PTHREAD_MUTEX_INITIALIZER;

static struct vgpu_window span_of(struct vgpu_slices slices)
{
    struct vgpu_rows last = vgpu_slice_at(slices, slices.depth - 1);
    uint64_t end = last.address + (last.height - 1) * last.pitch + last.width;
    return (struct vgpu_window){slices.rows.address, end - slices.rows.address};
}

static uint64_t digest_of(const struct vgpu_twin *twin, struct vgpu_slices slices)
{
    uint64_t digest = 0;
    for (uint64_t z = 0; z < slices.depth; z++) {
        struct vgpu_rows rows = vgpu_slice_at(slices, z);
        for (uint64_t y = 0; y < rows.height; y++)
            digest =
                digest * VGPU_DIGEST_STEP +
                vgpu_diff_digest(vgpu_twin_bytes(twin, rows.address + y * rows.pitch), rows.width);
    }
    return digest;
}

static bool is_open(const struct vgpu_late_reads *reads)
{
    return reads->last > reads->held_through;
}

/* With `lock` held, once the ticket is listed. Later work in the kernels' own stream follows them,
 * and that in the copy's follows the copy. */
static void note_safe_streams(struct vgpu_host *host, const struct vgpu_step *step)
{
    struct vgpu_late_reads *reads = &host->twins->late_reads;
    uint64_t own[] = {step->stream_key, vgpu_completion_kernel_stream(step)};
    bool is_alone = host->late_reads == 1 || !is_open(reads);
    for (size_t i = 0; i < VGPU_COUNT(own); i++) {
        uint64_t safe = is_alone ? own[i] : reads->safe_streams[i];
        reads->safe_streams[i] = safe == own[0] || safe == own[1] ? safe : 0;
    }
}

/* The stub would not see a flag in shared pages, or another process's or host's work. */
static bool sees_every_release(const struct vgpu_host *host)
{
    return host->session.channel.transport->shared_memory < 0 && !host->must_ask &&
           !vgpu_has_several_hosts();
}

static CUresult send_gate(struct vgpu_call *call, struct vgpu_ticket *ticket,
                          const struct vgpu_step *step, CUstream stream)
{
    struct vgpu_host *host = call->host;
    struct vgpu_twins *twins = host->twins;
    bool is_last;
    CUresult result = vgpu_ticket_issue(call, ticket, stream, &call->late_read, &is_last);
    pthread_mutex_lock(&twins->lock);
    if (result == CUDA_SUCCESS) {
        note_safe_streams(host, step);
        if (twins->late_reads.last < call->late_read)
            twins->late_reads.last = call->late_read;
    } else {
        vgpu_ticket_destroy(host, ticket);
    }
    pthread_mutex_unlock(&twins->lock);
    VGPU_CUDA_TRY(result);
    if (!sees_every_release(host))
        VGPU_CUDA_TRY(vgpu_late_reads_hold(call));
    bool eagerly = is_last && vgpu_session_listen(&host->session) == VGPU_OK;
    return vgpu_post_vgpuTwinLateRead(call, stream, call->late_read, eagerly);
}

CUresult vgpu_late_read_add(struct vgpu_call *call, struct vgpu_twin *twin,
                            struct vgpu_slices source, CUstream stream)
{
    struct vgpu_twins *twins = twin->host->twins;
    struct vgpu_step step;
    call->host = twin->host;
    vgpu_step_init_for_stream(call, stream, &step);
    if (!step.context || (!call->host->must_ask && !vgpu_completion_may_follow_kernel(&step)))
        return CUDA_SUCCESS;
    pthread_mutex_lock(&twins->lock);
    bool is_mapped = twin->is_mapped, is_tracked = twin->shadow;
    pthread_mutex_unlock(&twins->lock);
    if (is_mapped && sees_every_release(call->host))
        return CUDA_SUCCESS;
    struct vgpu_ticket *ticket = malloc(sizeof *ticket);
    if (!ticket)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *ticket = (struct vgpu_ticket){.claimant = call,
                                   .twin = twin,
                                   .slices = source,
                                   .is_read = true,
                                   .is_stale = is_tracked,
                                   .digest = is_tracked ? 0 : digest_of(twin, source)};
    pthread_mutex_lock(&twins->lock);
    vgpu_ticket_list(twins, ticket);
    pthread_mutex_unlock(&twins->lock);
    return send_gate(call, ticket, &step, stream);
}

void vgpu_late_reads_note_send(const struct vgpu_call *call, const struct vgpu_twin *twin,
                               struct vgpu_window span)
{
    struct vgpu_twins *twins = twin->host->twins;
    pthread_mutex_lock(&twins->lock);
    for (struct vgpu_ticket *ticket = twin->read_count ? TAILQ_FIRST(&twins->tickets) : NULL;
         ticket; ticket = TAILQ_NEXT(ticket, link)) {
        struct vgpu_window read = span_of(ticket->slices);
        ticket->is_stale |= ticket->twin == twin && ticket->number != call->late_read &&
                            read.base < span.base + span.size && span.base < read.base + read.size;
    }
    pthread_mutex_unlock(&twins->lock);
}

/* They count as held only once that is sent, or another thread's work could get ahead of it. */
CUresult vgpu_late_reads_hold(struct vgpu_call *call)
{
    struct vgpu_host *host = call->host;
    struct vgpu_late_reads *reads = &host->twins->late_reads;
    if (!host->late_reads || !is_open(reads))
        return CUDA_SUCCESS;
    if (!vgpu_exchange_start(host) || vgpu_session_listen(&host->session) != VGPU_OK)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint64_t last = reads->last;
    struct vgpu_call inner = vgpu_call_begin_inner(call);
    CUresult result = vgpu_post_vgpuTwinHoldReads(&inner, last);
    vgpu_call_end_inner(call, &inner, CUDA_SUCCESS);
    pthread_mutex_lock(&host->twins->lock);
    if (result == CUDA_SUCCESS && reads->held_through < last)
        reads->held_through = last;
    pthread_mutex_unlock(&host->twins->lock);
    return result;
}

CUresult vgpu_late_reads_before_work(struct vgpu_call *call, uint64_t stream_key)
{
    const struct vgpu_late_reads *reads = &call->host->twins->late_reads;
    bool is_safe = reads->safe_streams[0] == stream_key || reads->safe_streams[1] == stream_key;
    return is_safe ? CUDA_SUCCESS : vgpu_late_reads_hold(call);
}

static bool has_changed(const struct vgpu_ticket *read)
{
    struct vgpu_window span = span_of(read->slices);
    return read->twin && !vgpu_twin_is_gone(read->twin, span.base, span.size) &&
           (read->is_stale || digest_of(read->twin, read->slices) != read->digest);
}

static CUresult send_if_changed(struct vgpu_call *call, const struct vgpu_ticket *read)
{
    if (!has_changed(read))
        return CUDA_SUCCESS;
    call->late_read = read->number;
    for (uint64_t z = 0; z < read->slices.depth; z++)
        VGPU_CUDA_TRY(vgpu_twin_send_rows(call, read->twin, vgpu_slice_at(read->slices, z)));
    call->late_read = 0;
    return CUDA_SUCCESS;
}

CUresult vgpu_late_reads_release(struct vgpu_call *call)
{
    struct vgpu_twins *twins = call->host->twins;
    for (; twins->late_reads.stopped; twins->late_reads.stopped--) {
        pthread_mutex_lock(&vgpu_late_read_lock);
        pthread_mutex_lock(&twins->lock);
        struct vgpu_ticket *ticket = TAILQ_FIRST(&twins->tickets);
        while (!ticket->is_stopped)
            ticket = TAILQ_NEXT(ticket, link);
        struct vgpu_ticket read = *ticket;
        pthread_mutex_unlock(&twins->lock);
        CUresult result = send_if_changed(call, &read);
        pthread_mutex_unlock(&vgpu_late_read_lock);
        VGPU_CUDA_TRY(result);
        VGPU_CUDA_TRY(vgpu_post_vgpuTwinReleaseRead(call, read.number));
        pthread_mutex_lock(&twins->lock);
        vgpu_ticket_destroy(call->host, ticket);
        pthread_mutex_unlock(&twins->lock);
    }
    return CUDA_SUCCESS;
}
