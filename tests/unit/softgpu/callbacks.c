/* Host functions, stream callbacks and stream memory operations. */
#include <pthread.h>
#include <semaphore.h>

#include "tests/unit/softgpu/support.h"

TestSuite(callbacks, .timeout = 120);

struct visit {
    sem_t made;
    pthread_t thread;
    CUstream stream;
    CUresult status, synchronize;
};

static void note(CUstream stream, CUresult status, void *data)
{
    struct visit *visit = data;
    visit->thread = pthread_self();
    visit->stream = stream;
    visit->status = status;
    visit->synchronize = cuStreamSynchronize(stream);
    sem_post(&visit->made);
}

static void visit_in(CUstream stream, struct visit *visit)
{
    sem_init(&visit->made, 0, 0);
    OK(cuStreamAddCallback(stream, note, visit, 0));
}

TEST_EVERY_MODE(callbacks, a_host_function_runs_in_stream_order)
{
    uint32_t *word = pinned(4);
    CUfunction append = driver_kernel("append");
    CUstream stream = new_stream(0);
    OK(launch_one(append, stream, word, 1));
    OK(cuLaunchHostFunc(stream, append_nine, word));
    OK(launch_one(append, stream, word, 2));
    OK(cuStreamSynchronize(stream));
    cr_expect_eq(*word, 192);
    INVALID(cuLaunchHostFunc(stream, NULL, NULL));
}

TEST_EVERY_MODE(callbacks, share_one_thread_that_may_not_call_cuda)
{
    static struct visit visits[2];
    capture_log();
    for (int i = 0; i < 2; i++) {
        CUstream stream = new_stream(0);
        visit_in(stream, &visits[i]);
        sem_wait(&visits[i].made);
        cr_expect_eq(visits[i].stream, stream);
        OK(visits[i].status);
        GIVES(visits[i].synchronize, CUDA_ERROR_NOT_PERMITTED);
    }
    cr_expect(pthread_equal(visits[0].thread, visits[1].thread));
    cr_expect_not(pthread_equal(visits[0].thread, pthread_self()));
}

TEST_QUEUED(callbacks, a_callback_is_told_of_a_fault)
{
    static struct visit visit;
    uint32_t *gate = pinned(4);
    capture_log();
    OK(cuStreamWaitValue32(NULL, (uintptr_t)gate, 1, CU_STREAM_WAIT_VALUE_EQ));
    OK(launch_one(driver_kernel("append"), NULL, NULL, 1));
    visit_in(NULL, &visit);
    __atomic_store_n(gate, 1, __ATOMIC_RELEASE);
    sem_wait(&visit.made);
    GIVES(visit.status, CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_QUEUED(callbacks, a_wait_holds_until_the_host_stores_a_value_that_meets_it)
{
    static const struct {
        unsigned flags;
        uint64_t value, unmet, met;
    } CASES[] = {
        {CU_STREAM_WAIT_VALUE_GEQ, 5, 4, 5},
        {CU_STREAM_WAIT_VALUE_GEQ, UINT64_MAX, UINT64_MAX - 1, 1},
        {CU_STREAM_WAIT_VALUE_EQ, 5, 6, 5},
        {CU_STREAM_WAIT_VALUE_AND, 6, 9, 2},
        {CU_STREAM_WAIT_VALUE_NOR, ~UINT64_C(4), 4, 3},
    };
    uint64_t *words = pinned(16);
    for (size_t i = 0; i < 2 * VGPU_COUNT(CASES); i++) {
        uint64_t value = CASES[i / 2].value;
        words[0] = CASES[i / 2].unmet;
        OK(i % 2
               ? cuStreamWaitValue64(NULL, (uintptr_t)words, value, CASES[i / 2].flags)
               : cuStreamWaitValue32(NULL, (uintptr_t)words, (uint32_t)value, CASES[i / 2].flags));
        OK(cuStreamWriteValue64(NULL, (uintptr_t)&words[1], ~i, 0));
        for (int look = 0; look < 200; look++, sched_yield())
            GIVES(cuStreamQuery(NULL), CUDA_ERROR_NOT_READY);
        __atomic_store_n(words, CASES[i / 2].met, __ATOMIC_RELEASE);
        OK(cuStreamSynchronize(NULL));
        cr_expect_eq(words[1], ~i);
    }
}

TEST_QUEUED(callbacks, a_wait_sees_another_streams_kernel)
{
    uint32_t *words = pinned(8);
    CUstream stream = new_stream(0);
    CUstreamBatchMemOpParams batch[] = {
        {.waitValue = {.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32,
                       .address = (uintptr_t)words,
                       .value = 3}},
        {.memoryBarrier = {.operation = CU_STREAM_MEM_OP_BARRIER}},
        {.writeValue = {.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32,
                        .address = (uintptr_t)&words[1],
                        .value = 8}},
    };
    INVALID(cuStreamBatchMemOp(stream, 256, batch, 0));
    INVALID(cuStreamWriteValue32(stream, (uintptr_t)words + 2, 1, 0));
    INVALID(cuStreamWriteValue32(stream, (uintptr_t)&stream, 1, 0));
    OK(cuStreamBatchMemOp(stream, 3, batch, 0));
    OK(launch_one(driver_kernel("append"), new_stream(0), words, 3));
    OK(cuStreamSynchronize(stream));
    cr_expect_eq(words[1], 8);
}
