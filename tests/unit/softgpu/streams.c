/* Streams, events, copies and the three modes. */
#include <pthread.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "tests/unit/softgpu/support.h"

TestSuite(streams, .timeout = 120);

static uint32_t peek(const uint32_t *word)
{
    return __atomic_load_n(word, __ATOMIC_ACQUIRE);
}

static void set(uint32_t *word)
{
    __atomic_store_n(word, 1, __ATOMIC_RELEASE);
}

/* A stream whose work can't go on until `*gate` is set. */
static CUstream held_stream(unsigned flags, const uint32_t *gate)
{
    CUstream stream = new_stream(flags);
    OK(launch_one(driver_kernel("await"), stream, gate, 0));
    return stream;
}

TEST_EVERY_MODE(streams, the_legacy_stream_orders_blocking_streams)
{
    uint32_t *word = pinned(4);
    CUfunction append = driver_kernel("append");
    CUstream order[] = {new_stream(0), NULL, CU_STREAM_PER_THREAD, CU_STREAM_LEGACY, new_stream(0)};
    for (uint32_t i = 0; i < VGPU_COUNT(order); i++)
        OK(launch_one(append, order[i], word, i + 1));
    OK(cuStreamSynchronize(order[4]));
    cr_expect_eq(*word, 12345);
}

TEST_QUEUED(streams, a_long_kernel_holds_up_only_its_own_stream)
{
    uint32_t *words = pinned(8);
    CUstream held = held_stream(CU_STREAM_NON_BLOCKING, &words[0]);
    GIVES(cuStreamQuery(held), CUDA_ERROR_NOT_READY);
    OK(launch_one(driver_kernel("append"), NULL, &words[1], 7));
    OK(cuStreamSynchronize(NULL));
    cr_expect_eq(words[1], 7);
    GIVES(cuStreamQuery(held), CUDA_ERROR_NOT_READY);
    OK(launch_one(driver_kernel("append"), new_stream(0), &words[0], 1));
    OK(cuCtxSynchronize());
    OK(cuStreamQuery(held));
}

TEST_QUEUED(streams, the_legacy_stream_is_busy_while_a_blocking_one_is)
{
    uint32_t *gate = pinned(4);
    held_stream(CU_STREAM_DEFAULT, gate);
    GIVES(cuStreamQuery(NULL), CUDA_ERROR_NOT_READY);
    set(gate);
    OK(cuCtxSynchronize());
}

#define LAZY_DELAY (200 * VGPU_MILLISECOND)

/* False if this thread was held up for so long that work may have started unasked. */
static bool only_awaited_work_runs(void)
{
    uint32_t *word = pinned(4);
    CUfunction append = driver_kernel("append");
    CUstream first = new_stream(0), second = new_stream(0);
    CUevent event;
    OK(cuEventCreate(&event, 0));
    int64_t began = vgpu_now();
    OK(launch_one(append, first, word, 1));
    OK(cuEventRecord(event, first));
    OK(launch_one(append, first, word, 2));
    OK(launch_one(append, second, word, 3));
    OK(cuStreamSynchronize(second));
    OK(cuEventSynchronize(event));
    uint32_t seen = peek(word);
    if (vgpu_now() - began >= LAZY_DELAY)
        return false;
    cr_expect_eq(seen, 31);
    while (cuStreamQuery(first) == CUDA_ERROR_NOT_READY)
        continue;
    cr_expect_eq(*word, 312);
    return true;
}

Test(streams, lazy_work_runs_only_as_far_as_something_waits)
{
    start("lazy");
    while (!only_awaited_work_runs())
        continue;
}

/* Load can only lengthen the wait, so this has no upper bound but the suite's. */
Test(streams, lazy_work_that_nothing_waits_for_starts_after_its_own_delay)
{
    start("lazy");
    uint32_t *words = pinned(8);
    CUfunction append = driver_kernel("append");
    CUstream stream = new_stream(0);
    int64_t launched[2];
    for (size_t i = 0; i < 2; i++) {
        usleep(50000);
        launched[i] = vgpu_now();
        OK(launch_one(append, stream, &words[i], 1));
    }
    for (size_t i = 0; i < 2; i++) {
        while (!peek(&words[i]))
            usleep(1000);
        cr_expect_geq(vgpu_now() - launched[i], LAZY_DELAY);
    }
}

Test(streams, inline_work_is_done_when_the_call_returns)
{
    start("inline");
    uint32_t *word = pinned(4);
    OK(launch_one(driver_kernel("append"), new_stream(0), word, 4));
    cr_expect_eq(*word, 4);
}

TEST_QUEUED(streams, a_wait_is_for_the_record_before_it)
{
    uint32_t *words = pinned(8);
    CUfunction append = driver_kernel("append");
    CUstream held = held_stream(CU_STREAM_NON_BLOCKING, &words[0]), other = new_stream(0);
    CUevent event;
    OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    OK(launch_one(append, held, &words[1], 1));
    OK(cuEventRecord(event, held));
    OK(cuStreamWaitEvent(other, event, 0));
    GIVES(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    OK(cuEventRecord(event, new_stream(0)));
    OK(cuEventDestroy(event));
    OK(cuStreamDestroy(held));
    OK(launch_one(append, other, &words[1], 2));
    GIVES(cuStreamQuery(other), CUDA_ERROR_NOT_READY);
    set(&words[0]);
    OK(cuStreamSynchronize(other));
    cr_expect_eq(words[1], 12);
}

TEST_QUEUED(streams, a_context_can_wait_for_all_of_another)
{
    uint32_t *words = pinned(8);
    CUcontext first, second;
    CUevent event;
    OK(cuCtxGetCurrent(&first));
    OK(cuEventCreate(&event, 0));
    OK(launch_one(driver_kernel("append"), held_stream(CU_STREAM_NON_BLOCKING, words), &words[1],
                  1));
    OK(cuCtxRecordEvent(first, event));
    OK(cuCtxCreate(&second, NULL, 0, 0));
    GIVES(cuEventRecord(event, NULL), CUDA_ERROR_INVALID_HANDLE);
    OK(cuCtxWaitEvent(second, event));
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(launch_one(driver_kernel("append"), stream, &words[1], 2));
    set(&words[0]);
    OK(cuStreamSynchronize(stream));
    cr_expect_eq(words[1], 12);
}

TEST_QUEUED(streams, elapsed_time_needs_two_finished_timed_events)
{
    uint32_t *gate = pinned(4);
    CUevent before, after, untimed;
    float time = -1;
    OK(cuEventCreate(&before, 0));
    OK(cuEventCreate(&after, 0));
    OK(cuEventCreate(&untimed, CU_EVENT_DISABLE_TIMING));
    OK(cuEventQuery(before));
    GIVES(cuEventElapsedTime(&time, before, after), CUDA_ERROR_INVALID_HANDLE);
    OK(cuEventRecord(before, NULL));
    CUstream held = held_stream(0, gate);
    OK(cuEventRecord(after, held));
    OK(cuEventRecord(untimed, held));
    GIVES(cuEventElapsedTime(&time, before, after), CUDA_ERROR_NOT_READY);
    GIVES(cuEventElapsedTime(&time, before, untimed), CUDA_ERROR_INVALID_HANDLE);
    set(gate);
    OK(cuEventSynchronize(after));
    OK(cuEventElapsedTime(&time, before, after));
    cr_expect_gt(time, 0);
}

TEST_QUEUED(streams, async_copies_read_pageable_memory_at_once_and_pinned_in_order)
{
    uint32_t *words = pinned(12), pageable[2] = {5, 0};
    CUdeviceptr memory;
    OK(cuMemAlloc(&memory, 8));
    CUstream held = held_stream(0, &words[0]);
    OK(cuMemcpyHtoDAsync(memory, pageable, 4, held));
    OK(cuMemcpyHtoDAsync(memory + 4, &words[1], 4, held));
    OK(cuMemcpyDtoHAsync(&words[2], memory, 4, held));
    pageable[0] = 6;
    words[1] = 7;
    cr_expect_eq(words[2], 0);
    set(&words[0]);
    OK(cuMemcpyDtoHAsync(pageable, memory, 8, held));
    cr_expect(pageable[0] == 5 && pageable[1] == 7 && words[2] == 5);
}

struct crowd {
    CUcontext context;
    CUfunction tally;
    uint32_t *word;
};

enum {
    CROWD = 4,
    LAUNCHES = 3000, /* more than a queue holds */
};

static void *launch_many(void *argument)
{
    const struct crowd *crowd = argument;
    CUcontext current;
    OK(cuCtxGetCurrent(&current));
    cr_expect_null(current);
    OK(cuCtxSetCurrent(crowd->context));
    for (int i = 0; i < LAUNCHES; i++)
        OK(launch_one(crowd->tally, i % 100 ? CU_STREAM_PER_THREAD : NULL, crowd->word, 1));
    return NULL;
}

TEST_EVERY_MODE(streams, threads_launch_at_once_and_leave)
{
    struct crowd crowd = {.tally = driver_kernel("tally"), .word = pinned(4)};
    pthread_t threads[CROWD];
    OK(cuCtxGetCurrent(&crowd.context));
    for (int i = 0; i < CROWD; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, launch_many, &crowd), 0);
    for (int i = 0; i < CROWD; i++)
        pthread_join(threads[i], NULL);
    OK(cuCtxSynchronize());
    cr_expect_eq(*crowd.word, CROWD * LAUNCHES);
}

TEST_QUEUED(streams, a_fault_ends_other_kernels_and_skips_later_work)
{
    uint32_t *words = pinned(8);
    CUfunction append = driver_kernel("append");
    capture_log();
    CUstream held = held_stream(CU_STREAM_NON_BLOCKING, &words[0]);
    OK(launch_one(append, held, &words[1], 1));
    OK(launch_one(append, NULL, NULL, 1));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    GIVES(cuStreamQuery(held), CUDA_ERROR_ILLEGAL_ADDRESS);
    cr_expect_eq(words[1], 0);
    expect_logged("kernel append");
}

Test(streams, a_kernel_that_never_ends_does_not_stop_exit)
{
    start("async");
    GIVES(cuStreamQuery(held_stream(0, pinned(4))), CUDA_ERROR_NOT_READY);
}

Test(streams, a_kernel_that_never_ends_does_not_stop_a_reset)
{
    start("async");
    capture_log();
    held_stream(0, pinned(4));
    OK(cuDevicePrimaryCtxReset(0));
    expect_logged("cancelled");
}

Test(streams, properties_and_stale_handles)
{
    CUcontext context = start("async"), owner;
    CUstream stream;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    CUstreamAttrValue value;
    int greatest;
    unsigned flags;
    OK(cuCtxGetStreamPriorityRange(NULL, &greatest));
    OK(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, -100));
    OK(cuStreamGetAttribute(stream, CU_STREAM_ATTRIBUTE_PRIORITY, &value));
    OK(cuStreamGetFlags(stream, &flags));
    OK(cuStreamGetCtx(stream, &owner));
    OK(cuStreamIsCapturing(stream, &status));
    cr_expect(value.priority == greatest && flags == CU_STREAM_NON_BLOCKING && owner == context);
    cr_expect_eq(status, CU_STREAM_CAPTURE_STATUS_NONE);
    GIVES(cuEventQuery((CUevent)stream), CUDA_ERROR_INVALID_HANDLE);
    OK(cuStreamDestroy(stream));
    cr_expect_neq(new_stream(0), stream);
    GIVES(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
    GIVES(cuStreamQuery((CUstream)&flags), CUDA_ERROR_INVALID_HANDLE);
    GIVES(cuStreamDestroy(CU_STREAM_LEGACY), CUDA_ERROR_INVALID_HANDLE);
    GIVES(cuStreamCreate(&stream, 2), CUDA_ERROR_INVALID_VALUE);
}
