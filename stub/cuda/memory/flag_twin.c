#include "stub/cuda/memory/flag_twin.h"

#include <sys/mman.h>
#include <unistd.h>

#include "proto/stub_callers.h"
#include "stub/cuda/core/hooks.h"
#include "stub/cuda/memory/twin_state.h"

/* Gives this process a copy of the page, with no moment at which a write could be lost. `*common`
 * is a value that both sides had: the present one if they still agree. */
static bool make_private(int file, const struct vgpu_twin *twin, uint64_t *common)
{
    uint64_t shared, mask = UINT64_MAX >> 8 * (sizeof mask - twin->span.size);
    *common = vgpu_diff_peek(twin->memory) & mask;
    if (mmap(twin->memory, twin->span.size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, file, (off_t)twin->span.base) == MAP_FAILED)
        return false;
    uint64_t own = __atomic_fetch_add((uint64_t *)twin->memory, 0, __ATOMIC_RELAXED) & mask;
    if (pread(file, &shared, sizeof shared, (off_t)twin->span.base) == sizeof shared &&
        (shared & mask) == own)
        *common = own;
    return true;
}

/* Needs `sending`. */
static CUresult track(struct vgpu_call *call, struct vgpu_twin *twin)
{
    struct vgpu_host *host = twin->host;
    uint64_t common;
    if (!make_private(host->session.channel.transport->shared_memory, twin, &common))
        return CUDA_ERROR_OUT_OF_MEMORY;
    pthread_mutex_lock(&host->twins->lock);
    twin->is_mapped = vgpu_twin_list(twin, true);
    if (twin->is_mapped) {
        memcpy(twin->shadow, &common, twin->span.size);
        twin->is_scanned = false;
        host->twins->unmapped_count--;
    }
    pthread_mutex_unlock(&host->twins->lock);
    return twin->is_mapped ? vgpu_post_vgpuTwinTrack(call, twin->span.base, twin->span.size, true,
                                                     common, twin->ticket)
                           : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_flag_twins_note(struct vgpu_call *call, const struct vgpu_place *added)
{
    struct vgpu_host *host = added->host;
    struct vgpu_twins *twins = host->twins;
    if (host->session.channel.transport->shared_memory < 0)
        return CUDA_SUCCESS;
    bool is_due = added->twin ? !atomic_exchange(&twins->has_had_any, true)
                              : twins->has_had_any && vgpu_place_may_be_flag(added);
    if (!is_due)
        return CUDA_SUCCESS;
    CUresult result = CUDA_SUCCESS;
    bool has_any = false;
    vgpu_fair_lock(&twins->sending);
    for (struct vgpu_twin *twin; result == CUDA_SUCCESS && vgpu_twin_starts_mapped(twins, 1) &&
                                 (twin = vgpu_memory_give_flag_a_twin(host));
         has_any = true)
        result = track(call, twin);
    vgpu_fair_unlock(&twins->sending);
    /* A word that is half moved would be neither shared nor kept current. */
    if (result != CUDA_SUCCESS)
        vgpu_session_fail(&host->session, VGPU_NO_MEMORY);
    if (has_any)
        vgpu_hooks.note_twin_work(call);
    return result;
}
