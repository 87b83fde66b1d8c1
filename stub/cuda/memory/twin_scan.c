/* Tracks and maps twins, and finds pointers to them in what the device is given. The scan is only
 * an aid: a kernel that uses a pointer which it missed faults. */
#include <inttypes.h>

#include "codec/base/log.h"
#include "codec/cuda/exchange.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/memory/mapping.h"
#include "stub/cuda/memory/pinned_memory.h"
#include "stub/cuda/memory/twin_state.h"

enum {
    SCANNED_BYTES_MAX = 64 << 10,
    SAMPLE_COUNT = 64,
};

/* Another mapping of registered pages could change them unseen. */
static struct vgpu_page_watch *watch(const struct vgpu_twin *twin)
{
    struct vgpu_dirty_pages *pages = &twin->host->twins->dirty_pages;
    bool is_own = twin->kind == VGPU_TWIN_OWN_PAGES;
    if (is_own && !vgpu_page_skew(twin->span.base))
        return vgpu_dirty_pages_watch(pages, twin->span);
    if ((!is_own && twin->kind != VGPU_TWIN_REGISTERED) || twin->span.size <= VGPU_SMALL_TWIN_MAX)
        return NULL;
    uint64_t start = (uintptr_t)twin->memory, end = start + twin->span.size;
    start += vgpu_page_skew(-start);
    struct vgpu_window whole_pages = {start, end - vgpu_page_skew(end) - start};
    return is_own || vgpu_mapping_is_private(whole_pages)
               ? vgpu_dirty_pages_watch(pages, whole_pages)
               : NULL;
}

CUresult vgpu_twin_track(struct vgpu_call *call, struct vgpu_twin *twin, bool from_zero)
{
    struct vgpu_twins *twins = twin->host->twins;
    if (twin->shadow)
        return CUDA_SUCCESS;
    if (!twin->watch && !vgpu_process.settings.sync)
        twin->watch = watch(twin);
    pthread_mutex_lock(&twins->lock);
    bool listed = vgpu_twin_list(twin, from_zero);
    pthread_mutex_unlock(&twins->lock);
    if (!listed)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (!from_zero)
        VGPU_CUDA_TRY(vgpu_twin_send_span(call, twin, twin->span, twin->shadow));
    return vgpu_post_vgpuTwinTrack(call, twin->span.base, twin->span.size, from_zero, 0,
                                   twin->ticket);
}

static void mark_mapped(struct vgpu_twin *twin)
{
    struct vgpu_twins *twins = twin->host->twins;
    pthread_mutex_lock(&twins->lock);
    twins->map_count++;
    twins->unmapped_count--;
    twin->is_mapped = true;
    pthread_mutex_unlock(&twins->lock);
}

static CUresult map_one(struct vgpu_call *call, struct vgpu_twin *twin, bool from_zero)
{
    VGPU_CUDA_TRY(vgpu_twin_track(call, twin, from_zero));
    if (twin->began_copy_only)
        VGPU_CUDA_TRY(vgpu_post_vgpuTwinMap(call, twin->span.base));
    mark_mapped(twin);
    if (twin->began_copy_only && twin->span.size > VGPU_SMALL_TWIN_MAX)
        vgpu_log(VGPU_LOG_INFO, "kernels can now reach %" PRIu64 " bytes of host memory at %p",
                 twin->span.size, (void *)twin->memory);
    return CUDA_SUCCESS;
}

/* Needs `sending`. */
static CUresult map(struct vgpu_call *call, struct vgpu_twin *twin, bool from_zero)
{
    if (twin->is_mapped)
        return CUDA_SUCCESS;
    bool is_in_place = twin->span.base == (uintptr_t)twin->memory;
    for (struct vgpu_twin *next; is_in_place && (next = vgpu_memory_find_neighbour(twin, false));)
        VGPU_CUDA_TRY(map_one(call, next, false));
    return map_one(call, twin, from_zero);
}

CUresult vgpu_twin_map_if_due(struct vgpu_call *call, struct vgpu_twin *twin)
{
    struct vgpu_twins *twins = twin->host->twins;
    vgpu_fair_lock(&twins->sending);
    bool is_due =
        vgpu_twin_starts_mapped(twins, twin->span.size) || vgpu_memory_find_neighbour(twin, true);
    vgpu_fair_unlock(&twins->sending);
    return is_due ? vgpu_twin_map(call, twin->span.base) : CUDA_SUCCESS;
}

CUresult vgpu_twin_track_new(struct vgpu_call *call, struct vgpu_twin *twin)
{
    call->host = twin->host;
    vgpu_fair_lock(&twin->host->twins->sending);
    CUresult result = map(call, twin, true);
    vgpu_fair_unlock(&twin->host->twins->sending);
    vgpu_hooks.note_twin_work(call); /* a kernel that is already running may be given it */
    return result;
}

CUresult vgpu_twins_prepare_managed(struct vgpu_call *call)
{
    struct vgpu_host *host = vgpu_call_host(call);
    if (!host->twins->has_had_managed)
        host->twins->has_had_managed = true;
    if (host->twin_work.contexts || host->pending_callbacks || host->open_captures ||
        call->thread->in_callback)
        return CUDA_SUCCESS;
    struct vgpu_item *home = vgpu_item_find(VGPU_CONTEXT, vgpu_home_of(call->thread->current));
    if (!home || vgpu_host_of(home->base.id) != host || !home->context.is_active ||
        (host->must_ask &&
         vgpu_completion_is_outstanding(&home->context.completion, &(uint64_t){0})) ||
        atomic_exchange(&home->context.has_managed_kernels, true))
        return CUDA_SUCCESS;
    return vgpu_wait_vgpuManagedPrepare(call);
}

/* It waits, and so not under `sending`. Nothing is sent for the twin until the program has it. */
CUresult vgpu_twin_track_variable(struct vgpu_call *call, struct vgpu_twin *twin, uint64_t owner,
                                  const char *name)
{
    struct vgpu_twins *twins = twin->host->twins;
    VGPU_CUDA_TRY(vgpu_twins_prepare_managed(call));
    vgpu_fair_lock(&twins->sending);
    pthread_mutex_lock(&twins->lock);
    twin->is_mapped = vgpu_twin_list(twin, true);
    twins->unmapped_count -= twin->is_mapped;
    pthread_mutex_unlock(&twins->lock);
    vgpu_fair_unlock(&twins->sending);
    call->uses_twins = true;
    return twin->is_mapped ? vgpu_wait_vgpuTwinTrackVariable(call, twin->span.base, twin->span.size,
                                                             twin->ticket, owner, name)
                           : CUDA_ERROR_OUT_OF_MEMORY;
}

static struct vgpu_window find_hosted(void)
{
    return vgpu_has_several_hosts() ? vgpu_memory_hosted_span() : (struct vgpu_window){0};
}

CUresult vgpu_twins_scan(struct vgpu_call *call, const unsigned char *bytes, size_t size,
                         size_t stride, bool may_map)
{
    struct vgpu_host *host = vgpu_call_host(call);
    struct vgpu_window hosted = find_hosted();
    if (!host->twins->unmapped_count && !hosted.size)
        return CUDA_SUCCESS;
    uint64_t lowest = host->twins->lowest, highest = host->twins->highest;
    struct vgpu_window near = {lowest - VGPU_TWIN_MARGIN,
                               highest ? highest - lowest + UINT64_C(2) * VGPU_TWIN_MARGIN : 0};
    for (size_t at = 0; at + sizeof(uint64_t) <= size; at += stride) {
        uint64_t word = vgpu_diff_peek(bytes + at);
        struct vgpu_twin *twin =
            word - near.base < near.size ? vgpu_memory_find_twin(word, host) : NULL;
        bool is_hosted = !twin && word - hosted.base < hosted.size;
        if (!may_map && (is_hosted || (twin && !twin->is_mapped)))
            return CUDA_ERROR_NOT_READY;
        if (is_hosted)
            VGPU_CUDA_TRY(vgpu_hooks.create_remote_twin(call, word, &twin));
        if (twin)
            VGPU_CUDA_TRY(map(call, twin, twin->kind == VGPU_TWIN_OF_GRAPH));
    }
    return CUDA_SUCCESS;
}

static CUresult lock_and_scan(struct vgpu_call *call, const void *bytes, size_t size)
{
    struct vgpu_twins *twins = call->host->twins;
    /* An odd number of words, so as not to meet the same member of every struct. */
    size_t stride = size <= SCANNED_BYTES_MAX ? 1 : (size / SAMPLE_COUNT / 8 | 1) * 8;
    vgpu_fair_lock(&twins->sending);
    uint64_t before = twins->map_count;
    CUresult result = vgpu_twins_scan(call, bytes, size, stride, true);
    bool has_mapped = twins->map_count != before;
    vgpu_fair_unlock(&twins->sending);
    if (has_mapped)
        vgpu_hooks.note_twin_work(call);
    return result;
}

CUresult vgpu_twin_map_through(struct vgpu_call *call, const void *bytes, size_t size)
{
    struct vgpu_twins *twins = vgpu_call_host(call)->twins;
    /* While another thread maps the last copy-only twin, it holds `sending`, and this call's kernel
     * is not sent without that lock having been taken. */
    if ((!twins->unmapped_count && !find_hosted().size) || !size)
        return CUDA_SUCCESS;
    CUresult result;
    VGPU_PINNING(call, result, lock_and_scan(call, bytes, size));
    return result;
}

CUresult vgpu_twin_map(struct vgpu_call *call, uint64_t address)
{
    return vgpu_twin_map_through(call, &address, sizeof address);
}
