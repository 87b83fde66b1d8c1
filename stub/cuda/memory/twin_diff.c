/* Finds what the program has changed in its twins, and sends it. */
#include "codec/cuda/exchange.h"
#include "proto/stub_callers.h"
#include "stub/cuda/memory/address_map.h"
#include "stub/cuda/memory/late_read.h"
#include "stub/cuda/memory/mapping.h"
#include "stub/cuda/memory/twin_state.h"

CUresult vgpu_twin_send_span(struct vgpu_call *call, const struct vgpu_twin *twin,
                             struct vgpu_window span, const unsigned char *bytes)
{
    struct vgpu_twins *twins = twin->host->twins;
    for (uint64_t start = span.base, limit = start + span.size, end; start < limit; start = end) {
        end = limit;
        pthread_mutex_lock(&twins->lock);
        vgpu_twin_clip(twin, call->late_read, &start, &end);
        pthread_mutex_unlock(&twins->lock);
        end = VGPU_MIN(end, start + VGPU_CHUNK_BYTES);
        if (start < end)
            VGPU_CUDA_TRY(vgpu_post_vgpuTwinWrite(
                call, start, false, 0, false,
                VGPU_SEND(.bulk = bytes + (start - span.base), .bulk_size = end - start)));
    }
    return CUDA_SUCCESS;
}

/* With `lock` held. Where the program's bytes can be read. Those that it has unmapped count as
 * unchanged. */
static const unsigned char *readable(const struct vgpu_twin *twin, size_t offset, size_t size)
{
    if (!vgpu_twin_may_be_unmapped(twin))
        return twin->memory + offset;
    unsigned char *copy = twin->host->twins->scratch.bytes;
    size_t done = vgpu_mapping_copy(copy, twin->memory + offset, size);
    memcpy(copy + done, twin->shadow + offset + done, size - done);
    return copy;
}

/* One search, and the first error of its scans. */
struct pass {
    struct vgpu_call *call;
    struct vgpu_search *search;
    struct vgpu_lone_changes *lone; /* null if they are sent as they are found */
    CUresult scanned;
    bool is_checked; /* as it was found, its twin awaited no write-back */
};

static bool may_map(const struct pass *pass)
{
    return !pass->search->is_background || !vgpu_has_several_hosts();
}

/* The twins that the bytes point to are mapped first, since queued work may follow a pointer at
 * once. If one is not, the bytes still go, and the whole twin is due to be scanned again. */
static CUresult send_found(struct pass *pass, struct vgpu_twin *twin, size_t offset)
{
    struct vgpu_call *call = pass->call;
    struct vgpu_diff *found = &call->host->twins->found;
    if (!found->size)
        return CUDA_SUCCESS;
    VGPU_CUDA_TRY(vgpu_late_reads_hold(call));
    uint64_t address = twin->span.base + offset;
    size_t skew = VGPU_MIN(-address % sizeof(uint64_t), found->size);
    if (pass->scanned == CUDA_SUCCESS)
        pass->scanned = vgpu_twins_scan(call, found->bytes + skew, found->size - skew,
                                        sizeof(uint64_t), may_map(pass));
    twin->is_scanned &= pass->scanned == CUDA_SUCCESS;
    return vgpu_post_vgpuTwinWrite(
        call, address, true, found->replaced, pass->is_checked,
        VGPU_SEND(.bulk = found->bytes, .bulk_size = vgpu_diff_bulk(found->size)));
}

static CUresult send_range(struct pass *pass, struct vgpu_twin *twin, size_t next, size_t end)
{
    struct vgpu_twins *twins = twin->host->twins;
    while (next < end) {
        size_t start = next, done = 0;
        size_t size = vgpu_twin_may_be_unmapped(twin) ? VGPU_MIN(end - start, VGPU_DIFF_SPAN_MAX)
                                                      : end - start;
        if (pass->lone) {
            pass->lone->ticket = twin->ticket;
            pass->lone->twin_size = twin->span.size;
            pass->lone->base = twin->span.base + start;
        }
        pthread_mutex_lock(&twins->lock);
        size_t offset = vgpu_diff_find(&twins->found, readable(twin, start, size),
                                       twin->shadow + start, &done, size, pass->lone);
        pass->is_checked = !twin->ticket_count;
        pthread_mutex_unlock(&twins->lock);
        next += done;
        pass->search->round.has_found |= twins->found.size || (pass->lone && pass->lone->count);
        VGPU_CUDA_TRY(send_found(pass, twin, start + offset));
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_twin_send_diff(struct vgpu_call *call, struct vgpu_twin *twin, size_t start,
                             size_t end)
{
    struct pass pass = {.call = call, .search = &(struct vgpu_search){0}};
    if (!twin->is_retired)
        VGPU_CUDA_TRY(send_range(&pass, twin, start, end));
    return pass.scanned;
}

static CUresult send_dirty_pages(struct pass *pass, struct vgpu_twin *twin)
{
    if (!twin->watch)
        return send_range(pass, twin, 0, twin->span.size);
    vgpu_dirty_pages_refresh(&twin->host->twins->dirty_pages, twin->watch);
    struct vgpu_window watched = vgpu_dirty_pages_span(twin->watch);
    size_t lead = watched.base - (uintptr_t)twin->memory;
    VGPU_CUDA_TRY(send_range(pass, twin, 0, lead));
    for (size_t start = 0, end; vgpu_dirty_pages_next(twin->watch, &start, &end); start = end)
        VGPU_CUDA_TRY(send_range(pass, twin, lead + start, lead + end));
    VGPU_CUDA_TRY(send_range(pass, twin, lead + watched.size, twin->span.size));
    if (!pass->lone->is_closed)
        vgpu_dirty_pages_cool(twin->watch);
    return CUDA_SUCCESS;
}

static CUresult send_twin(struct pass *pass, struct vgpu_twin *twin)
{
    if (!twin->is_mapped)
        return pass->search->for_copies ? send_range(pass, twin, twin->late_start, twin->late_end)
                                        : CUDA_SUCCESS;
    if (!twin->is_scanned && pass->scanned == CUDA_SUCCESS && may_map(pass)) {
        size_t skew = VGPU_MIN(-twin->span.base % sizeof(uint64_t), twin->span.size);
        pass->scanned = vgpu_twins_scan(pass->call, twin->shadow + skew, twin->span.size - skew,
                                        sizeof(uint64_t), true);
        twin->is_scanned = pass->scanned == CUDA_SUCCESS;
    }
    if (twin->kind != VGPU_TWIN_OF_GRAPH)
        return send_dirty_pages(pass, twin);
    /* The program may free this memory once it knows that the graph is done. */
    bool may_be_read = twin->launched_at == twin->host->twin_work.idle_count + 1;
    return may_be_read ? send_range(pass, twin, 0, twin->span.size) : CUDA_SUCCESS;
}

/* The first from that ticket on that is not retired, or null. */
static struct vgpu_twin *live_from(struct vgpu_twins *twins, uint64_t ticket)
{
    pthread_mutex_lock(&twins->lock);
    struct vgpu_twin *twin = vgpu_twins_from(twins, ticket);
    while (twin && twin->is_retired)
        twin = vgpu_twins_from(twins, twin->ticket + 1);
    pthread_mutex_unlock(&twins->lock);
    return twin;
}

static CUresult send_each(struct pass *pass, bool is_small)
{
    struct vgpu_twins *twins = pass->call->host->twins;
    if (!(is_small ? twins->small_bytes : twins->tracked_bytes - twins->small_bytes))
        return CUDA_SUCCESS;
    for (struct vgpu_twin *twin = live_from(twins, 0); twin;
         twin = live_from(twins, twin->ticket + 1)) {
        if ((twin->span.size <= VGPU_SMALL_TWIN_MAX) == is_small)
            VGPU_CUDA_TRY(send_twin(pass, twin));
    }
    return CUDA_SUCCESS;
}

static CUresult send_lone(struct pass *pass, const struct vgpu_lone_change *change)
{
    struct vgpu_twins *twins = pass->call->host->twins;
    struct vgpu_twin *twin = live_from(twins, change->ticket);
    if (!twin || twin->ticket != change->ticket)
        return CUDA_SUCCESS;
    size_t offset = change->address - twin->span.base;
    pthread_mutex_lock(&twins->lock);
    vgpu_diff_take_lone(&twins->found, change, readable(twin, offset, change->size),
                        twin->shadow + offset);
    pass->is_checked = !twin->ticket_count;
    pthread_mutex_unlock(&twins->lock);
    return send_found(pass, twin, offset);
}

/* A flag must follow its data. So lone changes are sent last, after a further look at all that had
 * been searched before they were seen. */
static CUresult send_in_order(struct pass *pass)
{
    struct vgpu_search *search = pass->search;
    struct vgpu_lone_changes *lone = pass->lone;
    lone->count = 0;
    lone->is_closed = false;
    int64_t began = vgpu_now();
    VGPU_CUDA_TRY(send_each(pass, true));
    int64_t between = vgpu_now();
    if (search->round.has_found || !search->round.skips_large)
        VGPU_CUDA_TRY(send_each(pass, false));
    search->round.small_cost = between - began;
    search->round.large_cost = vgpu_now() - between;
    if (!lone->count)
        return CUDA_SUCCESS;
    lone->is_closed = true;
    VGPU_CUDA_TRY(send_each(pass, true));
    if (lone->is_in_large)
        VGPU_CUDA_TRY(send_each(pass, false));
    while (lone->count)
        VGPU_CUDA_TRY(send_lone(pass, vgpu_lone_changes_pop(lone)));
    return CUDA_SUCCESS;
}

CUresult vgpu_twins_send_diffs(struct vgpu_call *call, struct vgpu_search *search)
{
    struct vgpu_twins *twins = call->host->twins;
    struct pass pass = {.call = call, .search = search, .lone = &twins->lone};
    /* A twin that is mapped meanwhile may have been passed, and may point to further ones. */
    for (uint64_t before = UINT64_MAX; before != twins->map_count && !pass.scanned;) {
        before = twins->map_count;
        VGPU_CUDA_TRY(send_in_order(&pass));
    }
    return pass.scanned;
}

CUresult vgpu_twin_after_callback(struct vgpu_call *call)
{
    struct vgpu_twins *twins = vgpu_call_host(call)->twins;
    if (!twins->tracked_count)
        return CUDA_SUCCESS;
    vgpu_fair_lock(&twins->sending);
    CUresult result = vgpu_twins_send_diffs(call, &(struct vgpu_search){.for_copies = true});
    vgpu_fair_unlock(&twins->sending);
    return result;
}

CUresult vgpu_twin_push(struct vgpu_call *call, uint64_t address)
{
    struct vgpu_host *host = vgpu_call_host(call);
    vgpu_fair_lock(&host->twins->sending);
    struct vgpu_twin *twin = vgpu_memory_find_twin(address, host);
    if (twin)
        twin->launched_at = host->twin_work.idle_count + 1;
    CUresult result =
        twin && twin->shadow ? vgpu_twin_send_diff(call, twin, 0, twin->span.size) : CUDA_SUCCESS;
    vgpu_fair_unlock(&host->twins->sending);
    return result;
}
