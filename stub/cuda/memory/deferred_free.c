#include "stub/cuda/memory/deferred_free.h"

#include <stdlib.h>

#include "proto/stub_callers.h"
#include "stub/cuda/core/context_state.h"

enum {
    HELD_MAX = 64
};

struct deferred_free {
    struct vgpu_window span;
    uint64_t pool; /* as in vgpu_place */
    uint64_t stream, context;
    struct vgpu_lane *lane; /* for a per-thread stream, which only its lane can name; else null */
};

/* The lock is held while they are sent, so that no other thread's call overtakes them. */
struct vgpu_deferred_frees {
    pthread_mutex_t lock;
    struct deferred_free at[HELD_MAX]; /* the host's deferred_free_count of them */
};

bool vgpu_deferred_frees_init(struct vgpu_host *host)
{
    host->deferred_frees = calloc(1, sizeof *host->deferred_frees);
    return host->deferred_frees && pthread_mutex_init(&host->deferred_frees->lock, NULL) == 0;
}

static struct deferred_free describe(struct vgpu_call *call, struct vgpu_window span, uint64_t pool,
                                     CUstream stream)
{
    uint64_t id = vgpu_stream_id(call, stream);
    bool is_own = id == vgpu_id_of(CU_STREAM_PER_THREAD);
    return (struct deferred_free){span, pool, id, call->thread->current,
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
    struct vgpu_host *host = vgpu_call_host(call);
    struct vgpu_deferred_frees *frees = host->deferred_frees;
    struct deferred_free held = describe(call, span, pool, stream);
    if (held.stream == vgpu_id_of(CU_STREAM_PER_THREAD) &&
        (!held.lane || held.lane->context != held.context))
        return false;
    pthread_mutex_lock(&frees->lock);
    bool holds = host->deferred_free_count < HELD_MAX && may_hold(call, stream);
    if (holds)
        frees->at[host->deferred_free_count++] = held;
    pthread_mutex_unlock(&frees->lock);
    call->thread->lends_lane[call->host->index] |= holds && held.lane;
    return holds;
}

CUdeviceptr vgpu_deferred_frees_take(struct vgpu_call *call, size_t size, uint64_t pool,
                                     CUstream stream)
{
    struct vgpu_host *host = vgpu_call_host(call);
    struct vgpu_deferred_frees *frees = host->deferred_frees;
    struct deferred_free wanted = describe(call, (struct vgpu_window){0, size}, pool, stream);
    CUdeviceptr address = 0;
    pthread_mutex_lock(&frees->lock);
    for (size_t i = may_hold(call, stream) ? host->deferred_free_count : 0; i-- && !address;) {
        const struct deferred_free *held = &frees->at[i];
        if (held->span.size == size && held->pool == pool && held->stream == wanted.stream &&
            held->context == wanted.context && held->lane == wanted.lane) {
            address = held->span.base;
            frees->at[i] = frees->at[--host->deferred_free_count];
        }
    }
    pthread_mutex_unlock(&frees->lock);
    return address;
}

/* Under the context that was current when the program freed it. */
static CUresult send_free(struct vgpu_call *call, const struct deferred_free *held)
{
    struct vgpu_call inner = vgpu_call_begin_inner(call);
    uint64_t current = call->thread->current;
    call->thread->current = held->context;
    struct vgpu_send send = {.always_posted = true, .no_late_error = true, .lane = held->lane};
    CUresult result =
        vgpu_post_cuMemFreeAsync(&inner, held->span.base, vgpu_handle_for(held->stream), send);
    call->thread->current = current;
    vgpu_call_end_inner(call, &inner, result);
    return call->coder.error;
}

CUresult vgpu_deferred_frees_send(struct vgpu_call *call)
{
    struct vgpu_host *host = vgpu_call_host(call);
    struct vgpu_deferred_frees *frees = host->deferred_frees;
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&frees->lock);
    /* Those with a lane go first, since the others may change the context of this thread's. */
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < host->deferred_free_count && result == CUDA_SUCCESS; i++) {
            if ((frees->at[i].lane == NULL) == pass)
                result = send_free(call, &frees->at[i]);
        }
    }
    host->deferred_free_count = 0;
    pthread_mutex_unlock(&frees->lock);
    return result;
}

void vgpu_deferred_frees_end_thread(struct vgpu_host *host)
{
    if (!host->deferred_free_count)
        return;
    struct vgpu_call call;
    CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuMemFreeAsync, VGPU_CALL_INNER);
    call.host = host;
    vgpu_call_fini(&call, result ? result : vgpu_deferred_frees_send(&call));
}
