/* What one thread's calls mean for another's. */
#ifdef __CUDACC__
extern "C" __global__ void append(unsigned *digest, unsigned value)
{
    *digest = *digest * 31 + value;
}

extern "C" __global__ void await_flag(unsigned *flag)
{
    while (!atomicAdd(flag, 0))
        __nanosleep(1000);
    __threadfence();
}
#else
#include <semaphore.h>

#include "tests/cuda/support/cases.h"

enum {
    THREADS = 4,
    ROUNDS = 300
};

struct relay {
    sem_t turns[THREADS];
    unsigned *digest, expected, joined;
    CUstream stream;
};

static void *run_in_turn(void *argument)
{
    struct relay *relay = argument;
    unsigned self = __atomic_fetch_add(&relay->joined, 1, __ATOMIC_RELAXED);
    gpu_enter_thread();
    for (unsigned round = 0; round < ROUNDS; round++) {
        CHECK(sem_wait(&relay->turns[self]));
        unsigned value = round * THREADS + self, found;
        if (value % 7 == 0) {
            gpu_download_async(&found, relay->digest, sizeof found, relay->stream);
            SAME(found, relay->expected);
        }
        LAUNCH(append, one_thread(relay->stream), relay->digest, value);
        relay->expected = relay->expected * 31 + value;
        CHECK(sem_post(&relay->turns[(self + 1) % THREADS]));
    }
    return NULL;
}

static void calls_keep_their_order_across_threads(void)
{
    struct relay relay = {.digest = zeroed_words(1), .stream = new_stream(CU_STREAM_DEFAULT)};
    pthread_t threads[THREADS];
    for (unsigned i = 0; i < THREADS; i++)
        CHECK(sem_init(&relay.turns[i], 0, i == 0));
    for (unsigned i = 0; i < THREADS; i++)
        threads[i] = start_thread(run_in_turn, &relay);
    for (unsigned i = 0; i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL));
    SAME(word_at(relay.digest), relay.expected);
}

static pthread_barrier_t all_started;

static void *churn(void *argument)
{
    uint32_t seed = (uint32_t)(uintptr_t)argument;
    gpu_enter_thread();
    pthread_barrier_wait(&all_started);
    for (int round = 0; round < 8; round++) {
        CUstream stream = round % 2 ? CU_STREAM_PER_THREAD : new_stream(CU_STREAM_NON_BLOCKING);
        CUevent event = new_event();
        unsigned *device = gpu_allocate(sizeof *device),
                 *pinned = gpu_allocate_pinned(sizeof *pinned);
        unsigned first = *pinned = next_random(&seed), second = next_random(&seed);
        gpu_upload_async(device, pinned, sizeof *device, stream);
        LAUNCH(append, one_thread(stream), device, second);
        gpu_download_async(pinned, device, sizeof *device, stream);
        if (round % 4 == 0)
            LAUNCH(append, one_thread(stream), pinned, second);
        gpu_event_record(event, stream);
        gpu_event_synchronize(event);
        unsigned expected = first * 31 + second;
        SAME(*pinned, round % 4 ? expected : expected * 31 + second);
        gpu_event_destroy(event);
        gpu_free_pinned(pinned);
        gpu_free(device);
        if (stream != CU_STREAM_PER_THREAD)
            gpu_stream_destroy(stream);
    }
    return NULL;
}

static void threads_create_and_destroy_at_once(void)
{
    pthread_t threads[64];
    CHECK(pthread_barrier_init(&all_started, NULL, COUNT_OF(threads)));
    for (uintptr_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = start_thread(churn, (void *)i);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_join(threads[i], NULL));
}

struct waiter {
    CUstream stream;
    unsigned *flag;
    char *scrap;
    sem_t launched;
};

static void *wait_for_flag(void *argument)
{
    struct waiter *waiter = argument;
    gpu_enter_thread();
    CUstream stream = waiter->stream;
    LAUNCH(await_flag, one_thread(stream), waiter->flag);
    CHECK(sem_post(&waiter->launched));
    unsigned found = 0;
    if (stream == CU_STREAM_PER_THREAD)
        gpu_stream_synchronize(stream);
    /* More than any staging holds, so these calls come to block. */
    static const char ZEROS[100000];
    for (int i = 0; stream != CU_STREAM_PER_THREAD && i < 600; i++)
        gpu_upload_async(waiter->scrap, ZEROS, i % 8 ? 4 : sizeof ZEROS, stream);
    gpu_download_async(&found, waiter->flag + 1, sizeof found, stream);
    SAME(found, 2);
    return NULL;
}

/* The waiters can only end if this thread's calls get past theirs. That takes a device whose
 * streams really run apart. */
static void a_waiting_thread_holds_up_no_other(void)
{
    NEEDS_SEPARATE_QUEUES();
    enum {
        BYTES = 3 << 20
    };
    unsigned *flag = zeroed_words(2), *beside = flag + 1;
    char *bytes = calloc(1, BYTES), *device = gpu_allocate(2 * BYTES);
    CUstream mine = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned zero = 0;
    LAUNCH(append, one_thread(mine), beside, zero); /* a first launch may wait for the waiters */
    struct waiter waiters[] = {{.stream = new_stream(CU_STREAM_NON_BLOCKING), .flag = flag},
                               {.stream = CU_STREAM_PER_THREAD, .flag = flag}};
    pthread_t threads[COUNT_OF(waiters)];
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        waiters[i].scrap = device + BYTES;
        CHECK(sem_init(&waiters[i].launched, 0, 0));
        threads[i] = start_thread(wait_for_flag, &waiters[i]);
        CHECK(sem_wait(&waiters[i].launched));
    }
    for (int round = 0; round < 5; round++) {
        gpu_upload_async(device, bytes, BYTES, mine);
        gpu_download_async(bytes, device, BYTES, mine);
        /* This thread's own default stream is not the waiter's. */
        gpu_stream_synchronize(CU_STREAM_PER_THREAD);
    }
    FAILS(cuStreamQuery(waiters[0].stream), CUDA_ERROR_NOT_READY);
    unsigned one = 1, two = 2;
    LAUNCH(append, one_thread(mine), beside, two);
    LAUNCH(append, one_thread(mine), flag, one);
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        CHECK(pthread_join(threads[i], NULL));
    free(bytes);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(calls_keep_their_order_across_threads),
        CASE(threads_create_and_destroy_at_once),
        CASE(a_waiting_thread_holds_up_no_other),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
