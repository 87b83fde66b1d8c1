#include "host/softgpu/driver/thread.h"

#include <pthread.h>
#include <stdlib.h>

#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/stream.h"

enum {
    STACK_MAX = 1 << 20
};

static _Thread_local struct thread {
    uint64_t identity;
    CUcontext *stack;
    size_t depth, capacity;
    CUstreamCaptureMode capture_mode;
} self;

static void end_thread(void *state)
{
    struct thread *thread = state;
    soft_lock();
    soft_streams_close_for_thread(thread->identity);
    soft_unlock();
    free(thread->stack);
    *thread = (struct thread){0};
}

uint64_t soft_thread_identity(void)
{
    static pthread_key_t key;
    static bool has_key;
    if (self.identity)
        return self.identity;
    has_key = has_key || pthread_key_create(&key, end_thread) == 0;
    if (has_key && pthread_setspecific(key, &self) == 0)
        self.identity = soft_new_id();
    return self.identity;
}

CUcontext soft_thread_current(void)
{
    return self.depth ? self.stack[self.depth - 1] : NULL;
}

CUresult soft_thread_push(CUcontext context)
{
    if (self.depth == self.capacity) {
        size_t capacity = 2 * self.capacity + 8;
        CUcontext *stack = capacity <= STACK_MAX && soft_thread_identity()
                               ? realloc(self.stack, capacity * sizeof *stack)
                               : NULL;
        if (!stack)
            return CUDA_ERROR_OUT_OF_MEMORY;
        self.stack = stack;
        self.capacity = capacity;
    }
    self.stack[self.depth++] = context;
    return CUDA_SUCCESS;
}

CUcontext soft_thread_pop(void)
{
    return self.depth ? self.stack[--self.depth] : NULL;
}

CUstreamCaptureMode soft_thread_capture_mode(void)
{
    return self.capture_mode;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    SOFT_ENTER();
    SOFT_REQUIRE(ctx);
    return soft_handle_find(SOFT_CONTEXT, ctx) ? soft_thread_push(ctx) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    SOFT_ENTER();
    CUcontext popped = soft_thread_pop();
    if (pctx)
        *pctx = popped;
    return popped ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    SOFT_ENTER();
    if (ctx && !soft_handle_find(SOFT_CONTEXT, ctx))
        return CUDA_ERROR_INVALID_CONTEXT;
    soft_thread_pop();
    return ctx ? soft_thread_push(ctx) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    SOFT_ENTER();
    SOFT_REQUIRE(pctx);
    *pctx = soft_thread_current();
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    SOFT_ENTER();
    SOFT_REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode before = self.capture_mode;
    self.capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
