#include "stub/cuda/memory/spare.h"

#include "proto/stub_callers.h"
#include "stub/cuda/api/context.h"

static struct vgpu_spare describe(struct vgpu_call *call, struct vgpu_window span, uint64_t pool,
                                  CUstream stream)
{
    uint64_t id = vgpu_stream_id(call, stream);
    bool is_own = id == vgpu_id_of(CU_STREAM_PER_THREAD);
    return (struct vgpu_spare){span, pool, id, call->thread->current,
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

bool vgpu_spares_hold(struct vgpu_call *call, struct vgpu_window span, uint64_t pool,
                      CUstream stream)
{
    struct vgpu_spares *spares = &vgpu_call_host(call)->spares;
    struct vgpu_spare spare = describe(call, span, pool, stream);
    if (spare.stream == vgpu_id_of(CU_STREAM_PER_THREAD) &&
        (!spare.lane || spare.lane->context != spare.context))
        return false;
    pthread_mutex_lock(&spares->lock);
    bool holds = spares->count < VGPU_SPARE_MAX && may_hold(call, stream);
    if (holds)
        spares->at[spares->count++] = spare;
    pthread_mutex_unlock(&spares->lock);
    call->thread->lends_lane[call->host->index] |= holds && spare.lane;
    return holds;
}

CUdeviceptr vgpu_spares_take(struct vgpu_call *call, size_t size, uint64_t pool, CUstream stream)
{
    struct vgpu_spares *spares = &vgpu_call_host(call)->spares;
    struct vgpu_spare wanted = describe(call, (struct vgpu_window){0, size}, pool, stream);
    CUdeviceptr address = 0;
    pthread_mutex_lock(&spares->lock);
    for (size_t i = may_hold(call, stream) ? spares->count : 0; i-- && !address;) {
        const struct vgpu_spare *spare = &spares->at[i];
        if (spare->span.size == size && spare->pool == pool && spare->stream == wanted.stream &&
            spare->context == wanted.context && spare->lane == wanted.lane) {
            address = spare->span.base;
            spares->at[i] = spares->at[--spares->count];
        }
    }
    pthread_mutex_unlock(&spares->lock);
    return address;
}

/* Under the context that was current when the program freed it. */
static CUresult send_free(struct vgpu_call *call, const struct vgpu_spare *spare)
{
    struct vgpu_call inner = vgpu_call_begin_inner(call);
    uint64_t current = call->thread->current;
    call->thread->current = spare->context;
    inner.lane = spare->lane;
    inner.cannot_fail = true;
    CUresult result =
        vgpu_post_cuMemFreeAsync(&inner, spare->span.base, vgpu_handle_for(spare->stream));
    call->thread->current = current;
    vgpu_call_end_inner(call, &inner, result);
    return call->coder.error;
}

CUresult vgpu_spares_free_all(struct vgpu_call *call)
{
    struct vgpu_spares *spares = &vgpu_call_host(call)->spares;
    call->thread->lends_lane[call->host->index] = false;
    if (!spares->count)
        return CUDA_SUCCESS;
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&spares->lock);
    /* Those with a lane go first, since the others may change the context of this thread's. */
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < spares->count && result == CUDA_SUCCESS; i++) {
            if ((spares->at[i].lane == NULL) == pass)
                result = send_free(call, &spares->at[i]);
        }
    }
    spares->count = 0;
    pthread_mutex_unlock(&spares->lock);
    return result;
}

void vgpu_spares_end_thread(struct vgpu_host *host)
{
    if (!host->spares.count)
        return;
    struct vgpu_call call;
    CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuMemFreeAsync, VGPU_CALL_INNER);
    call.host = host;
    vgpu_call_fini(&call, result ? result : vgpu_spares_free_all(&call));
}
