/* The sending half of twin.h. */
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/cuda/diff.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/stream_state.h"
#include "stub/cuda/memory/address_map.h"
#include "stub/cuda/memory/pinned_memory.h"
#include "stub/cuda/memory/twin_state.h"

static CUresult send_bytes(struct vgpu_call *call, uint64_t address, const void *bytes, size_t size,
                           bool masked)
{
    return vgpu_post_vgpuTwinWrite(call, address, masked,
                                   VGPU_SEND(.bulk = bytes, .bulk_size = size));
}

/* All of the span but what awaits write-back, where the twin has, or will have, the newer bytes. */
static CUresult write_span(struct vgpu_call *call, const struct vgpu_twin *twin,
                           struct vgpu_window span, const unsigned char *bytes)
{
    struct vgpu_twins *twins = twin->host->twins;
    for (uint64_t start = span.base, limit = start + span.size, end; start < limit; start = end) {
        end = limit;
        pthread_mutex_lock(&twins->lock);
        vgpu_twin_clip(twin, &start, &end);
        pthread_mutex_unlock(&twins->lock);
        end = VGPU_MIN(end, start + VGPU_CHUNK_BYTES);
        if (start < end)
            VGPU_CUDA_TRY(send_bytes(call, start, bytes + (start - span.base), end - start, false));
    }
    return CUDA_SUCCESS;
}

/* Needs `sending`. */
static CUresult track(struct vgpu_call *call, struct vgpu_twin *twin, bool from_zero)
{
    struct vgpu_twins *twins = twin->host->twins;
    if (twin->shadow)
        return CUDA_SUCCESS;
    bool is_watched = twin->has_own_pages && !vgpu_process.settings.sync &&
                      vgpu_dirty_pages_watch(&twins->dirty_pages, twin->span);
    pthread_mutex_lock(&twins->lock);
    twin->is_watched = is_watched;
    bool listed = vgpu_twin_list(twin, from_zero);
    pthread_mutex_unlock(&twins->lock);
    if (!listed)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!from_zero)
        VGPU_CUDA_TRY(write_span(call, twin, twin->span, twin->shadow));
    return vgpu_post_vgpuTwinTrack(call, twin->span.base, twin->span.size, from_zero, twin->ticket);
}

static CUresult track_for_kernels(struct vgpu_call *call, struct vgpu_twin *twin, bool from_zero)
{
    struct vgpu_twins *twins = twin->host->twins;
    VGPU_CUDA_TRY(track(call, twin, from_zero));
    pthread_mutex_lock(&twins->lock);
    twins->unmapped_count -= !twin->is_mapped;
    twin->is_mapped = true;
    pthread_mutex_unlock(&twins->lock);
    return CUDA_SUCCESS;
}

static CUresult track_for_copy(struct vgpu_call *call, struct vgpu_twin *twin,
                               struct vgpu_rows rows)
{
    struct vgpu_twins *twins = twin->host->twins;
    uint64_t start = rows.address - twin->span.base,
             end = start + (rows.height - 1) * rows.pitch + rows.width;
    call->host = twin->host;
    vgpu_fair_lock(&twins->sending);
    CUresult result = track(call, twin, false);
    pthread_mutex_lock(&twins->lock);
    twin->late_start = twin->late_end ? VGPU_MIN(twin->late_start, start) : start;
    twin->late_end = end > twin->late_end ? end : twin->late_end;
    pthread_mutex_unlock(&twins->lock);
    vgpu_fair_unlock(&twins->sending);
    return result;
}

CUresult vgpu_twin_track_from_zero(struct vgpu_call *call, struct vgpu_twin *twin)
{
    call->host = twin->host;
    vgpu_fair_lock(&twin->host->twins->sending);
    CUresult result = track_for_kernels(call, twin, true);
    vgpu_fair_unlock(&twin->host->twins->sending);
    return result;
}

/* It waits, and so not under `sending`. Nothing is sent for the twin until the program has it. */
CUresult vgpu_twin_track_variable(struct vgpu_call *call, struct vgpu_twin *twin)
{
    struct vgpu_twins *twins = twin->host->twins;
    vgpu_fair_lock(&twins->sending);
    pthread_mutex_lock(&twins->lock);
    twin->is_mapped = vgpu_twin_list(twin, true);
    twins->unmapped_count -= twin->is_mapped;
    pthread_mutex_unlock(&twins->lock);
    vgpu_fair_unlock(&twins->sending);
    return twin->is_mapped ? vgpu_wait_vgpuTwinTrackVariable(call, twin->span.base, twin->span.size,
                                                             twin->ticket)
                           : CUDA_ERROR_OUT_OF_MEMORY;
}

static struct vgpu_window find_hosted(void)
{
    return vgpu_has_several_hosts() ? vgpu_memory_hosted_span() : (struct vgpu_window){0};
}

/* Needs `sending`, which keeps a twin that is not yet retired from going. */
static CUresult map_words(struct vgpu_call *call, const unsigned char *bytes, size_t size)
{
    struct vgpu_host *host = vgpu_call_host(call);
    uint64_t lowest = host->twins->lowest, highest = host->twins->highest;
    struct vgpu_window hosted = find_hosted();
    for (size_t at = 0;
         at + sizeof(uint64_t) <= size && (host->twins->unmapped_count || hosted.size);
         at += sizeof(uint64_t)) {
        uint64_t word = vgpu_diff_peek(bytes + at);
        struct vgpu_twin *twin =
            word >= lowest && word < highest ? vgpu_memory_find_twin(word, host) : NULL;
        if (!twin && word - hosted.base < hosted.size)
            VGPU_CUDA_TRY(vgpu_hooks.create_remote_twin(call, word, &twin));
        if (twin)
            VGPU_CUDA_TRY(track_for_kernels(call, twin, twin->is_graph_twin));
    }
    return CUDA_SUCCESS;
}

static CUresult lock_and_map(struct vgpu_call *call, const void *bytes, size_t size)
{
    struct vgpu_twins *twins = call->host->twins;
    vgpu_fair_lock(&twins->sending);
    CUresult result = map_words(call, bytes, size);
    vgpu_fair_unlock(&twins->sending);
    return result;
}

CUresult vgpu_twin_map_through(struct vgpu_call *call, const void *bytes, size_t size)
{
    struct vgpu_twins *twins = vgpu_call_host(call)->twins;
    /* While another thread tracks the last copy-only twin, it holds `sending`, and this call's
     * kernel will wait for that in vgpu_twin_before_kernel. */
    if ((!twins->unmapped_count && !find_hosted().size) || !size)
        return CUDA_SUCCESS;
    CUresult result;
    VGPU_PINNING(call, result, lock_and_map(call, bytes, size));
    return result;
}

CUresult vgpu_twin_map(struct vgpu_call *call, uint64_t address)
{
    return vgpu_twin_map_through(call, &address, sizeof address);
}

/* As vgpu_diff_find, but the memory may have been unmapped, and then counts as unchanged. */
static size_t find_in_graph_twin(struct vgpu_diff *diff, struct vgpu_twin *twin, size_t *next,
                                 size_t end)
{
    unsigned char *copy = twin->host->twins->scratch.bytes;
    size_t start = *next, size = VGPU_MIN(end - start, VGPU_DIFF_SPAN_MAX), done = 0;
    struct iovec to = {copy, size}, from = {twin->memory + start, size};
    if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) != (ssize_t)size)
        memcpy(copy, twin->shadow + start, size);
    size_t offset = vgpu_diff_find(diff, copy, twin->shadow + start, &done, size);
    *next += done;
    return start + offset;
}

static uint64_t find_diff(struct vgpu_diff *diff, struct vgpu_twin *twin, size_t *next, size_t end)
{
    return twin->span.base + (twin->is_graph_twin
                                  ? find_in_graph_twin(diff, twin, next, end)
                                  : vgpu_diff_find(diff, twin->memory, twin->shadow, next, end));
}

/* For bytes of a tracked twin, which are looked at only once. If that fails, all are due again. */
static CUresult scan(struct vgpu_call *call, uint64_t ticket, const unsigned char *bytes,
                     size_t size)
{
    struct vgpu_twins *twins = call->host->twins;
    CUresult result = map_words(call, bytes, size);
    if (result == CUDA_SUCCESS)
        return result;
    pthread_mutex_lock(&twins->lock);
    struct vgpu_twin *twin = vgpu_twins_from(twins, ticket);
    if (twin && twin->ticket == ticket)
        twin->is_scanned = false;
    pthread_mutex_unlock(&twins->lock);
    return result;
}

/* Sends what the program has changed between two offsets of a tracked twin, even if what that
 * points to is refused. Needs `sending`. */
static CUresult push_diff(struct vgpu_call *call, uint64_t ticket, size_t next, size_t end)
{
    struct vgpu_twins *twins = call->host->twins;
    struct vgpu_diff *diff = &twins->found;
    CUresult scanned = CUDA_SUCCESS;
    while (next < end) {
        uint64_t address = 0;
        pthread_mutex_lock(&twins->lock);
        struct vgpu_twin *twin = vgpu_twins_from(twins, ticket);
        if (twin && twin->ticket == ticket && !twin->is_retired)
            address = find_diff(diff, twin, &next, end);
        pthread_mutex_unlock(&twins->lock);
        if (!address)
            break;
        if (!diff->size)
            continue;
        VGPU_CUDA_TRY(send_bytes(call, address, diff->bytes, vgpu_diff_bulk(diff->size), true));
        size_t skew = VGPU_MIN(-address % sizeof(uint64_t), diff->size);
        if (scanned == CUDA_SUCCESS)
            scanned = scan(call, ticket, diff->bytes + skew, diff->size - skew);
    }
    return scanned;
}

/* Needs `sending`. Whatever the kernel will not say is compared. */
static CUresult push_dirty_pages(struct vgpu_call *call, const struct vgpu_twin *twin)
{
    struct vgpu_window runs[VGPU_DIRTY_PAGES_RUN_MAX];
    uint64_t base = twin->span.base, next = base, end = base + twin->span.size;
    size_t count;
    while (next < end && twin->is_watched && !twin->is_retired &&
           vgpu_dirty_pages_take(&twin->host->twins->dirty_pages, &next, end, runs, &count)) {
        /* A run is told only once, so a failure must not cost the later ones. */
        CUresult first = CUDA_SUCCESS;
        for (size_t i = 0; i < count; i++) {
            CUresult result = push_diff(call, twin->ticket, runs[i].base - base,
                                        VGPU_MIN(runs[i].base + runs[i].size, end) - base);
            first = first ? first : result;
        }
        VGPU_CUDA_TRY(first);
    }
    return push_diff(call, twin->ticket, next - base, twin->span.size);
}

/* Twins that turn out to be reachable meanwhile join the end of the list, and so are not missed. */
static CUresult push_all(struct vgpu_call *call, bool for_copies)
{
    struct vgpu_twins *twins = call->host->twins;
    for (uint64_t ticket = 0;; ticket++) {
        pthread_mutex_lock(&twins->lock);
        struct vgpu_twin *found = vgpu_twins_from(twins, ticket), twin = {0};
        if (found) {
            twin = *found;
            found->is_scanned |= found->is_mapped;
        }
        pthread_mutex_unlock(&twins->lock);
        if (!found)
            return CUDA_SUCCESS;
        ticket = twin.ticket;
        if (!twin.is_mapped && for_copies)
            VGPU_CUDA_TRY(push_diff(call, ticket, twin.late_start, twin.late_end));
        if (!twin.is_mapped)
            continue;
        if (!twin.is_scanned && !twin.is_retired)
            VGPU_CUDA_TRY(scan(call, ticket, twin.memory, twin.span.size));
        if (!twin.is_graph_twin)
            VGPU_CUDA_TRY(push_dirty_pages(call, &twin));
    }
}

static CUresult push_tracked(struct vgpu_call *call, bool for_copies)
{
    struct vgpu_twins *twins = vgpu_call_host(call)->twins;
    if (!twins->tracked_count)
        return CUDA_SUCCESS;
    vgpu_fair_lock(&twins->sending);
    /* One that was tracked already keeps its place, which the walk may have passed. */
    CUresult result;
    unsigned unmapped;
    do {
        unmapped = twins->unmapped_count;
        result = push_all(call, for_copies);
    } while (result == CUDA_SUCCESS && twins->unmapped_count < unmapped);
    vgpu_fair_unlock(&twins->sending);
    return result;
}

CUresult vgpu_twin_before_kernel(struct vgpu_call *call)
{
    if (vgpu_process.settings.sync && find_hosted().size)
        VGPU_CUDA_TRY(vgpu_hooks.map_remote_twins(call));
    CUresult result;
    VGPU_PINNING(call, result, push_tracked(call, false));
    return result;
}

CUresult vgpu_twin_after_callback(struct vgpu_call *call)
{
    return push_tracked(call, true);
}

CUresult vgpu_twin_push(struct vgpu_call *call, uint64_t address)
{
    struct vgpu_host *host = vgpu_call_host(call);
    vgpu_fair_lock(&host->twins->sending);
    const struct vgpu_twin *twin = vgpu_memory_find_twin(address, host);
    CUresult result = twin ? push_diff(call, twin->ticket, 0, twin->span.size) : CUDA_SUCCESS;
    vgpu_fair_unlock(&host->twins->sending);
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
            uint64_t ticket = ticket_of(twin);
            if (ticket)
                result = push_diff(call, ticket, offset, offset + span.size);
            else if (is_read)
                result = write_span(call, twin, span, vgpu_twin_bytes(twin, span.base));
            vgpu_fair_give_way(&twins->sending);
        }
    }
    return result;
}

CUresult vgpu_twin_before_read(struct vgpu_call *call, struct vgpu_twin *twin,
                               struct vgpu_rows rows)
{
    /* A callback that has yet to run may write these bytes, and only tracking would notice.
     */
    if (twin->host->writing_callbacks)
        VGPU_CUDA_TRY(track_for_copy(call, twin, rows));
    VGPU_CUDA_TRY(bring_up_to_date(call, twin, rows, true));
    if (twin->is_graph_twin || rows.height > 1 || rows.width > VGPU_SCANNED_UPLOAD_MAX)
        return CUDA_SUCCESS;
    return vgpu_twin_map_through(call, vgpu_twin_bytes(twin, rows.address), rows.width);
}

/* Or a write of the very bytes that the host's shadow has would not undo the program's changes,
 * or those of a callback that has yet to run. */
CUresult vgpu_twin_before_write(struct vgpu_call *call, struct vgpu_twin *twin,
                                struct vgpu_rows rows)
{
    if (!ticket_of(twin))
        return CUDA_SUCCESS;
    if (twin->host->writing_callbacks)
        VGPU_CUDA_TRY(track_for_copy(call, twin, rows));
    return bring_up_to_date(call, twin, rows, false);
}

/* Returns how many were free, so zero if it fails. */
static size_t issue(struct vgpu_twins *twins, struct vgpu_ticket *ticket, uint64_t *number)
{
    pthread_mutex_lock(&twins->lock);
    size_t room = VGPU_WRITE_BACK_MAX - twins->ticket_count;
    if (room) {
        *number = ticket->number = ++twins->last_ticket;
        TAILQ_INSERT_TAIL(&twins->tickets, ticket, link);
        twins->ticket_count++;
        ticket->twin->ticket_count++;
    }
    pthread_mutex_unlock(&twins->lock);
    return room;
}

CUresult vgpu_twin_after_write(struct vgpu_call *call, struct vgpu_twin *twin,
                               struct vgpu_rows rows, CUstream stream)
{
    if (ticket_of(twin))
        return CUDA_SUCCESS;
    struct vgpu_ticket *ticket = malloc(sizeof *ticket);
    if (!ticket)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *ticket = (struct vgpu_ticket){.twin = twin, .rows = rows};
    uint64_t number;
    /* Tickets come back with replies. The driver too makes a caller wait when its queue is full. */
    size_t room, mark = call->thread->arena.used;
    for (int tries = 0; !(room = issue(twin->host->twins, ticket, &number)); tries++) {
        if (tries)
            nanosleep(&(struct timespec){.tv_nsec = 100 * VGPU_MICROSECOND}, NULL);
        CUresult result = vgpu_stream_synchronize(call, stream);
        vgpu_arena_rewind(&call->thread->arena, mark);
        if (result != CUDA_SUCCESS) {
            free(ticket);
            return result;
        }
    }
    /* A small one rides on the reply that completes it. But the last ticket must come back unasked,
     * since the next copy's stream may have none to return. */
    bool is_large = rows.width * rows.height >= VGPU_CHUNK_BYTES;
    bool eagerly = (room == 1 || (is_large && !(call->flags & VGPU_CALL_BLOCKING))) &&
                   vgpu_session_listen(&twin->host->session) == VGPU_OK;
    return vgpu_post_vgpuTwinWriteBack(call, rows.address, rows.pitch, rows.width, rows.height,
                                       stream, number, eagerly);
}
