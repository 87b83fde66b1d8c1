#include <pthread.h>

#include "tests/gpu_check/driver_questions/question.h"

static const char SPIN[] =
    PREAMBLE ".visible .entry k(.param .u64 flags, .param .u32 one) {\n"
             ".reg .u64 a; .reg .u32 v; .reg .pred p; ld.param.u64 a, [flags];\n"
             "ld.param.u32 v, [one]; st.volatile.u32 [a + 4], v; membar.sys;\n"
             "again: nanosleep.u32 200000; ld.volatile.u32 v, [a]; setp.eq.u32 p, v, 0;\n"
             "@p bra again; ret; }\n";

static volatile struct {
    uint32_t is_released, has_begun;
} * flags;

static void linger(void *unused)
{
    (void)unused;
    flags->has_begun = 1;
    while (is_held())
        pause_ms(1);
}

static void *release_later(void *unused)
{
    pause_ms(HOLD_MS);
    release();
    return unused;
}

void hold(CUstream stream, enum hold kind)
{
    pthread_t thread;
    NEED(cuCtxPushCurrent(context)); /* The flags must outlast any other. */
    flags = pinned(sizeof *flags);
    NEED(cuCtxPopCurrent(&(CUcontext){0}));
    if (kind == BY_KERNEL)
        NEED(launch(compile(SPIN), stream, flags, 1));
    else if (kind == BY_HOST_FUNCTION)
        NEED(cuLaunchHostFunc(stream, linger, NULL));
    else
        NEED(cuStreamWaitValue32(stream, (uintptr_t)flags, 1, CU_STREAM_WAIT_VALUE_EQ));
    while (kind != BY_VALUE && !flags->has_begun)
        pause_ms(1);
    need(pthread_create(&thread, NULL, release_later, NULL) ? CUDA_ERROR_OPERATING_SYSTEM : 0,
         "pthread_create");
}

bool is_held(void)
{
    return !flags->is_released;
}

void release(void)
{
    flags->is_released = 1;
}

void say_if_waited(CUresult result)
{
    say("%s", is_held() ? "returns" : "waits");
    if (result != CUDA_SUCCESS)
        say("%s", name_of(result));
}
