#include "stub/cuda/memory/deferred_free.h"

#include "proto/stub_callers.h"
#include "stub/cuda/api/context.h"

static struct vgpu_deferred_free describe(struct vgpu_call *call, struct vgpu_window span,
                                          uint64_t pool, CUstream stream)
{
    uint64_t id = vgpu_stream_id(call, stream);
    bool is_own = id == vgpu_id_of(CU_STREAM_PER_THREAD);
    return (struct vgpu_deferred_free){span, pool, id, call->thread->current,
                                       is_own ? call->thread->lanes[call->host->index] : NULL};
}

static bool may_hold(struct vgpu_call *call, CUstream stream)
{
    const struct vgpu_host *host = vgpu_call_host(call);
    const struct vgpu_item *item = vgpu_item_find(VGPU_STREAM, vgpu_id_of(stream));
    bool is_here = item ? item->base.context == call->thread->current
                        : vgpu_id_of(stream) <= vgpu_id_of(CU_STREAM_PER_THREAD);
    return is_here && vgpu_context_is_sound(call->thread->current) && !host->open_captures &&
           !host->must_ask && !vgpu_process.settings.sync && !call->thread->in_callback;
}

bool vgpu_deferred_frees_hold(struct vgpu_call *call, struct vgpu_window span, uint64_t pool,
                              CUstream stream)
{
    struct vgpu_deferred_frees *deferred_frees = &vgpu_call_host(call)->deferred_frees;
    struct vgpu_deferred_free deferred_free = describe(call, span, pool, stream);
    if (deferred_free.stream == vgpu_id_of(CU_STREAM_PER_THREAD) &&
        (!deferred_free.lane || deferred_free.lane->context != deferred_free.context))
        return false;
    pthread_mutex_lock(&deferred_frees->lock);
    bool holds = deferred_frees->count < VGPU_DEFERRED_FREE_MAX && may_hold(call, stream);
    if (holds)
        deferred_frees->at[deferred_frees->count++] = deferred_free;
    pthread_mutex_unlock(&deferred_frees->lock);
    call->thread->lends_lane[call->host->index] |= holds && deferred_free.lane;
    return holds;
}

CUdeviceptr vgpu_deferred_frees_take(struct vgpu_call *call, size_t size, uint64_t pool,
                                     CUstream stream)
{
    struct vgpu_deferred_frees *deferred_frees = &vgpu_call_host(call)->deferred_frees;
    struct vgpu_deferred_free wanted = describe(call, (struct vgpu_window){0, size}, pool, stream);
    CUdeviceptr address = 0;
    pthread_mutex_lock(&deferred_frees->lock);
    for (size_t i = may_hold(call, stream) ? deferred_frees->count : 0; i-- && !address;) {
        const struct vgpu_deferred_free *deferred_free = &deferred_frees->at[i];
        if (deferred_free->span.size == size && deferred_free->pool == pool &&
            deferred_free->stream == wanted.stream && deferred_free->context == wanted.context &&
            deferred_free->lane == wanted.lane) {
            address = deferred_free->span.base;
            deferred_frees->at[i] = deferred_frees->at[--deferred_frees->count];
        }
    }
    pthread_mutex_unlock(&deferred_frees->lock);
    return address;
}

/* Under the context that was current when the program freed it. */
static CUresult send_free(struct vgpu_call *call, const struct vgpu_deferred_free *deferred_free)
{
    struct vgpu_call inner = vgpu_call_begin_inner(call);
    uint64_t current = call->thread->current;
    call->thread->current = deferred_free->context;
    inner.lane = deferred_free->lane;
    inner.cannot_fail = true;
    CUresult result = vgpu_post_cuMemFreeAsync(&inner, deferred_free->span.base,
                                               vgpu_handle_for(deferred_free->stream));
    call->thread->current = current;
    vgpu_call_end_inner(call, &inner, result);
    return call->coder.error;
}

CUresult vgpu_deferred_frees_free_all(struct vgpu_call *call)
{
    struct vgpu_deferred_frees *deferred_frees = &vgpu_call_host(call)->deferred_frees;
    call->thread->lends_lane[call->host->index] = false;
    if (!deferred_frees->count)
        return CUDA_SUCCESS;
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&deferred_frees->lock);
    /* Those with a lane go first, since the others may change the context of this thread's. */
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < deferred_frees->count && result == CUDA_SUCCESS; i++) {
            if ((deferred_frees->at[i].lane == NULL) == pass)
                result = send_free(call, &deferred_frees->at[i]);
        }
    }
    deferred_frees->count = 0;
    pthread_mutex_unlock(&deferred_frees->lock);
    return result;
}

void vgpu_deferred_frees_end_thread(struct vgpu_host *host)
{
    if (!host->deferred_frees.count)
        return;
    struct vgpu_call call;
    CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuMemFreeAsync, VGPU_CALL_INNER);
    call.host = host;
    vgpu_call_fini(&call, result ? result : vgpu_deferred_frees_free_all(&call));
}
