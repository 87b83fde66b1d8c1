/* What must be sent around a copy or a set whose memory has a twin. */
#include <stdlib.h>

#include "codec/base/clock.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/late_read.h"
#include "stub/cuda/memory/twin_state.h"

static uint64_t extent_of(struct vgpu_rows rows)
{
    return (rows.height - 1) * rows.pitch + rows.width;
}

static CUresult track_for_copy(struct vgpu_call *call, struct vgpu_twin *twin,
                               struct vgpu_rows rows)
{
    struct vgpu_twins *twins = twin->host->twins;
    uint64_t start = rows.address - twin->span.base, end = start + extent_of(rows);
    call->host = twin->host;
    vgpu_fair_lock(&twins->sending);
    CUresult result = vgpu_twin_track(call, twin, false);
    pthread_mutex_lock(&twins->lock);
    twin->late_start = twin->late_end ? VGPU_MIN(twin->late_start, start) : start;
    twin->late_end = end > twin->late_end ? end : twin->late_end;
    pthread_mutex_unlock(&twins->lock);
    vgpu_fair_unlock(&twins->sending);
    return result;
}

/* Zero if it is copy-only. */
static uint64_t ticket_of(struct vgpu_twin *twin)
{
    pthread_mutex_lock(&twin->host->twins->lock);
    uint64_t ticket = twin->ticket;
    pthread_mutex_unlock(&twin->host->twins->lock);
    return ticket;
}

/* A chunk at a time, so that a large copy holds up no other thread's kernels. */
static CUresult bring_up_to_date(struct vgpu_call *call, struct vgpu_twin *twin,
                                 struct vgpu_rows rows, bool is_read)
{
    struct vgpu_twins *twins = twin->host->twins;
    CUresult result = CUDA_SUCCESS;
    call->host = twin->host;
    for (uint64_t row = 0; row < rows.height; row++) {
        for (uint64_t done = 0; done < rows.width && !result; done += VGPU_CHUNK_BYTES) {
            struct vgpu_window span = {rows.address + row * rows.pitch + done,
                                       VGPU_MIN(rows.width - done, VGPU_CHUNK_BYTES)};
            size_t offset = span.base - twin->span.base;
            vgpu_fair_lock(&twins->sending);
            if (ticket_of(twin))
                result = vgpu_twin_send_diff(call, twin, offset, offset + span.size);
            else if (is_read)
                result = vgpu_twin_send_span(call, twin, span, vgpu_twin_bytes(twin, span.base));
            vgpu_fair_give_way(&twins->sending);
        }
    }
    return result;
}

CUresult vgpu_twin_send_rows(struct vgpu_call *call, struct vgpu_twin *twin, struct vgpu_rows rows)
{
    vgpu_late_reads_note_send(call, twin, (struct vgpu_window){rows.address, extent_of(rows)});
    return bring_up_to_date(call, twin, rows, true);
}

CUresult vgpu_twin_before_read(struct vgpu_call *call, struct vgpu_twin *twin,
                               struct vgpu_rows rows)
{
    /* A callback that has yet to run may write these bytes, and only tracking would notice. */
    if (twin->host->writing_callbacks)
        VGPU_CUDA_TRY(track_for_copy(call, twin, rows));
    VGPU_CUDA_TRY(vgpu_twin_send_rows(call, twin, rows));
    call->uses_twins |= ticket_of(twin) != 0;
    if (twin->kind == VGPU_TWIN_OF_GRAPH)
        return CUDA_SUCCESS;
    return vgpu_twin_map_through(call, vgpu_twin_bytes(twin, rows.address), extent_of(rows));
}

/* Another thread may map the twin before the copy has its ticket, and must not send these rows. */
static CUresult claim(struct vgpu_call *call, struct vgpu_twin *twin, struct vgpu_rows rows)
{
    struct vgpu_twins *twins = twin->host->twins;
    struct vgpu_ticket *ticket = malloc(sizeof *ticket);
    if (!ticket)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *ticket = (struct vgpu_ticket){.claimant = call, .twin = twin, .slices = {rows, 1, 0}};
    pthread_mutex_lock(&twins->lock);
    bool is_tracked = twin->ticket;
    if (!is_tracked)
        vgpu_ticket_list(twins, ticket);
    pthread_mutex_unlock(&twins->lock);
    if (is_tracked)
        free(ticket);
    return is_tracked ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

/* A tracked twin's changes go first. Or a write of the very bytes that the host's shadow has would
 * not undo the program's changes, or those of a callback that has yet to run. */
CUresult vgpu_twin_before_write(struct vgpu_call *call, struct vgpu_twin *twin,
                                struct vgpu_rows rows)
{
    call->uses_twins = true;
    CUresult result = claim(call, twin, rows);
    call->is_download = result == CUDA_SUCCESS;
    if (result != CUDA_ERROR_NOT_READY)
        return result;
    if (twin->host->writing_callbacks)
        VGPU_CUDA_TRY(track_for_copy(call, twin, rows));
    return bring_up_to_date(call, twin, rows, false);
}

/* Returns how many were free, so zero if it fails. */
static size_t try_issue(struct vgpu_twins *twins, struct vgpu_ticket *ticket, uint64_t *number)
{
    pthread_mutex_lock(&twins->lock);
    size_t room = VGPU_WRITE_BACK_MAX - twins->ticket_count;
    if (room) {
        *number = ticket->number = ++twins->last_ticket;
        ticket->claimant = NULL;
        twins->ticket_count++;
    }
    pthread_mutex_unlock(&twins->lock);
    return room;
}

/* Tickets come back with replies. The driver too makes a caller wait when its queue is full. */
CUresult vgpu_ticket_issue(struct vgpu_call *call, struct vgpu_ticket *ticket, CUstream stream,
                           uint64_t *number, bool *is_last)
{
    size_t room, mark = call->thread->arena.used;
    for (int tries = 0; !(room = try_issue(call->host->twins, ticket, number)); tries++) {
        if (tries)
            nanosleep(&(struct timespec){.tv_nsec = 100 * VGPU_MICROSECOND}, NULL);
        VGPU_CUDA_TRY(vgpu_stream_synchronize(call, stream));
        vgpu_arena_rewind(&call->thread->arena, mark);
    }
    *is_last = room == 1;
    return CUDA_SUCCESS;
}

static CUresult ask_for_write_back(struct vgpu_call *call, struct vgpu_ticket *ticket,
                                   CUstream stream)
{
    struct vgpu_rows rows = ticket->slices.rows;
    uint64_t number;
    bool is_last;
    VGPU_CUDA_TRY(vgpu_ticket_issue(call, ticket, stream, &number, &is_last));
    /* A small one comes with the reply that completes it, or else with the exchange. */
    bool is_large = rows.width * rows.height >= VGPU_CHUNK_BYTES;
    bool eagerly = (is_last || (is_large && !(call->flags & VGPU_CALL_BLOCKING))) &&
                   vgpu_session_listen(&call->host->session) == VGPU_OK;
    return vgpu_post_vgpuTwinWriteBack(call, rows.address, rows.pitch, rows.width, rows.height,
                                       stream, number, eagerly);
}

CUresult vgpu_twin_after_write(struct vgpu_call *call, struct vgpu_twin *twin, CUstream stream,
                               CUresult result)
{
    struct vgpu_host *host = call->host = twin->host;
    for (struct vgpu_ticket *ticket;;) {
        pthread_mutex_lock(&host->twins->lock);
        ticket = twin->ticket_count ? TAILQ_FIRST(&host->twins->tickets) : NULL;
        while (ticket && ticket->claimant != call)
            ticket = TAILQ_NEXT(ticket, link);
        bool has_claim = ticket;
        if (has_claim && result != CUDA_SUCCESS)
            vgpu_ticket_destroy(host, ticket);
        pthread_mutex_unlock(&host->twins->lock);
        if (!has_claim)
            return result;
        if (result == CUDA_SUCCESS)
            result = ask_for_write_back(call, ticket, stream);
    }
}
