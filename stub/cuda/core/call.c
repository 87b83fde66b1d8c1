#include "stub/cuda/core/call.h"

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "stub/cuda/core/error.h"
#include "stub/cuda/core/hooks.h"
#include "stub/cuda/core/trace.h"

enum {
    CANCEL_UNTOUCHED = -1
};

static bool is_too_late(const struct vgpu_call *call)
{
    return atomic_load_explicit(&vgpu_process.is_exiting, memory_order_relaxed) &&
           !call->thread->runs_exit && !(call->flags & (VGPU_CALL_INNER | VGPU_CALL_BEFORE_INIT));
}

CUresult vgpu_call_init(struct vgpu_call *call, enum vgpu_function function, unsigned flags)
{
    *call = (struct vgpu_call){.coder.name = vgpu_function_names[function],
                               .function = function,
                               .flags = flags,
                               .cancel_state = CANCEL_UNTOUCHED};
    if ((vgpu_log_enabled(VGPU_LOG_TRACE) || vgpu_trace_is_on()) && !(flags & VGPU_CALL_INNER))
        call->began = vgpu_now();
    if (!vgpu_is_ready() && !(flags & VGPU_CALL_BEFORE_INIT))
        return CUDA_ERROR_NOT_INITIALIZED;
    struct vgpu_thread *thread = vgpu_thread_self();
    if (!thread)
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* A signal handler has broken into a call, which may hold any lock. It has most likely called
     * exit, and this is the error that destructors expect. */
    if (thread->outermost && !(flags & (VGPU_CALL_INNER | VGPU_CALL_BEFORE_INIT)))
        return CUDA_ERROR_DEINITIALIZED;
    if (!thread->outermost && !(flags & VGPU_CALL_INNER))
        thread->outermost = call;
    call->thread = thread;
    call->coder.arena = &call->thread->arena;
    call->arena_mark = call->thread->arena.used;
    return is_too_late(call) ? CUDA_ERROR_DEINITIALIZED : CUDA_SUCCESS;
}

static void trace(const struct vgpu_call *call, CUresult result)
{
    const char *class = call->cost.round_trips  ? "waited"
                        : call->cost.posts      ? "posted"
                        : call->cost.cache_hits ? "cached"
                                                : "local";
    int64_t now = vgpu_now();
    vgpu_trace_add((struct vgpu_trace_event){.name = call->coder.name,
                                             .category = class,
                                             .result = result ? vgpu_error_name(result) : NULL,
                                             .began = call->began,
                                             .ended = now});
    vgpu_log(VGPU_LOG_TRACE, "%s %s %s %.1f us", call->coder.name, class, vgpu_error_name(result),
             (double)(now - call->began) / (double)VGPU_MICROSECOND);
    /* A fetch may be waiting for a callback to return. */
    if (vgpu_trace_is_on() && call->cost.posts && call->host && call->thread &&
        !call->thread->in_callback)
        vgpu_trace_pace(call->host);
}

CUresult vgpu_call_fini(struct vgpu_call *call, CUresult result)
{
    if (call->thread && call->thread->touches_graphs)
        vgpu_hooks.end_graph_call(call);
    if (call->thread && call->is_displaced)
        call->thread->current = call->displaced;
    if (call->thread && call->thread->arena.used != call->arena_mark)
        vgpu_arena_rewind(&call->thread->arena, call->arena_mark);
    if (call->thread && call->thread->outermost == call)
        call->thread->outermost = NULL;
    if (call->cost.round_trips && call->host && call->host->log_line_count &&
        !(call->flags & VGPU_CALL_INNER))
        vgpu_hooks.run_loggers(call->host);
    /* Even an error may send the caller back into the runtime, so the exit gets time to finish.
     * Never returning would hang a destructor that waits for this thread. */
    if (call->thread && is_too_late(call)) {
        vgpu_thread_hold_back();
        result = CUDA_ERROR_DEINITIALIZED;
    }
    if (vgpu_stats_are_kept())
        vgpu_stats_add(call->function, call->flags & VGPU_CALL_INNER, &call->cost);
    if (call->began)
        trace(call, result);
    if (call->cancel_state != CANCEL_UNTOUCHED)
        pthread_setcancelstate(call->cancel_state, NULL);
    return result;
}

struct vgpu_call vgpu_call_begin_inner(const struct vgpu_call *outer)
{
    return (struct vgpu_call){.coder = {.arena = outer->coder.arena, .name = outer->coder.name},
                              .thread = outer->thread,
                              .function = outer->function,
                              .flags = outer->flags,
                              .host = outer->host,
                              .cancel_state = outer->cancel_state,
                              .cost = outer->cost};
}

void vgpu_call_end_inner(struct vgpu_call *outer, const struct vgpu_call *inner, CUresult result)
{
    outer->cancel_state = inner->cancel_state;
    outer->cost = inner->cost;
    vgpu_coder_fail(&outer->coder, result);
}

void vgpu_route_by_context(struct vgpu_call *call, uint64_t context)
{
    if (!call->is_displaced)
        call->displaced = call->thread->current;
    call->is_displaced = true;
    call->thread->current = context;
    call->host = vgpu_host_of(context);
}

struct vgpu_call vgpu_call_begin_aside(const struct vgpu_call *outer, uint64_t context)
{
    struct vgpu_call inner = vgpu_call_begin_inner(outer);
    vgpu_route_by_context(&inner, context);
    return inner;
}

void vgpu_call_end_aside(struct vgpu_call *outer, const struct vgpu_call *inner)
{
    inner->thread->current = inner->displaced;
    vgpu_call_end_inner(outer, inner, CUDA_SUCCESS);
}

struct vgpu_host *vgpu_call_host(struct vgpu_call *call)
{
    if (!call->host)
        call->host =
            call->thread->current ? vgpu_host_of(call->thread->current) : vgpu_host_by_default();
    return call->host;
}

void vgpu_call_disable_cancelling(struct vgpu_call *call)
{
    if (call->cancel_state == CANCEL_UNTOUCHED)
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &call->cancel_state);
}
