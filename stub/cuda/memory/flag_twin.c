#include "stub/cuda/memory/flag_twin.h"

#include <sys/mman.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/hooks.h"
#include "stub/cuda/memory/twin_state.h"

enum {
    LOOKS = 20
};

struct copies {
    uint64_t own, shared;
};

static struct copies read_copies(int file, const struct vgpu_twin *twin)
{
    struct copies now = {0};
    uint64_t own = vgpu_diff_peek(twin->memory);
    memcpy(&now.own, &own, twin->span.size);
    if (pread(file, &now.shared, twin->span.size, (off_t)twin->span.base) < 0)
        now.shared = now.own;
    return now;
}

/* The word as it was when the page was copied. If one side keeps writing it, the other's copy still
 * has that. Failing that, an older value makes both sides seem to have changed it, which is an
 * error. */
static uint64_t find_common(int file, const struct vgpu_twin *twin, uint64_t before)
{
    struct copies first = read_copies(file, twin);
    if (first.own == first.shared)
        return first.own;
    for (int i = 0; i < LOOKS && first.own != before && first.shared != before; i++) {
        struct copies now = read_copies(file, twin);
        if ((now.own == first.own) != (now.shared == first.shared))
            return now.own == first.own ? now.own : now.shared;
        nanosleep(&(struct timespec){.tv_nsec = VGPU_MILLISECOND}, NULL);
    }
    return before;
}

/* Gives this process a copy of the page, with no moment at which a write could be lost. */
static bool make_private(int file, const struct vgpu_twin *twin, uint64_t *common)
{
    uint64_t before = read_copies(file, twin).own;
    if (mmap(twin->memory, twin->span.size, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_POPULATE, file, (off_t)twin->span.base) == MAP_FAILED)
        return false;
    __atomic_fetch_add((uint64_t *)twin->memory, 0, __ATOMIC_RELAXED);
    *common = find_common(file, twin, before);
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
    host->flag_moves++;
    for (struct vgpu_twin *twin;
         result == CUDA_SUCCESS && (twin = vgpu_memory_give_flag_a_twin(host)); has_any = true)
        result = track(call, twin);
    host->flag_moves++;
    vgpu_fair_unlock(&twins->sending);
    /* A word that is half moved would be neither shared nor kept current. */
    if (result != CUDA_SUCCESS)
        vgpu_session_fail(&host->session, VGPU_NO_MEMORY);
    if (has_any)
        vgpu_hooks.note_twin_work(call);
    return result;
}

CUresult vgpu_flag_twins_fetch(struct vgpu_call *call)
{
    vgpu_fair_lock(&call->host->twins->sending);
    vgpu_fair_unlock(&call->host->twins->sending);
    struct vgpu_call inner = vgpu_call_begin_inner(call);
    inner.writes_flag = true; /* so that the worker does look */
    CUresult result = vgpu_wait_vgpuTwinFetch(&inner);
    vgpu_call_end_inner(call, &inner, CUDA_SUCCESS);
    return result;
}
