/* Uploads, frees and host functions whose round trips a test counts. Each checks its bytes.
 * UPLOAD_ROUNDS says how often each loop runs. */
#include <stdatomic.h>

#include "tests/cuda/support/flags.h"

enum {
    KIB = 1 << 10,
    MIB = 1 << 20,
};

static unsigned rounds(void)
{
    const char *text = getenv("UPLOAD_ROUNDS");
    return text ? (unsigned)strtoul(text, NULL, 10) : 3;
}

static unsigned *random_words(size_t size, uint32_t seed)
{
    unsigned *words = malloc(size + sizeof *words);
    EXPECT(words, "there is no memory");
    for (size_t i = 0; i <= size / sizeof *words; i++)
        words[i] = next_random(&seed);
    return words;
}

/* The source is spoilt at once, as a program may. */
static void upload_random(void *device, size_t size, uint32_t seed, CUstream stream)
{
    unsigned *words = random_words(size, seed);
    if (stream)
        gpu_upload_async(device, words, size, stream);
    else
        gpu_upload(device, words, size);
    memset(words, 0, size);
    free(words);
}

static void expect_random(const void *device, size_t size, uint32_t seed)
{
    unsigned *expected = random_words(size, seed), *found = random_words(size, 0);
    gpu_download(found, device, size);
    EXPECT(memcmp(found, expected, size) == 0, "the %zu bytes of upload %u differ", size, seed);
    free(found);
    free(expected);
}

static void allocate_fill_and_free_500_tensors(void)
{
    void *tensors[500];
    size_t size = 0;
    for (unsigned i = 0; i < COUNT_OF(tensors); i++) {
        size = 70 * KIB + 400 * i;
        upload_random(tensors[i] = gpu_allocate(size), size, i, NULL);
    }
    expect_random(tensors[499], size, 499);
    for (unsigned i = 0; i < COUNT_OF(tensors); i++)
        gpu_free(tensors[i]);
}

static void upload_and_synchronize(bool is_busy, bool blocks, size_t size)
{
    CUstream stream = new_stream(0);
    char *device = gpu_allocate(size);
    for (unsigned round = 0; round < rounds(); round++) {
        if (is_busy)
            CHECK(cuMemsetD8Async((CUdeviceptr)(device + size - KIB), 1, KIB, blocks ? 0 : stream));
        upload_random(device, size, round, blocks ? NULL : stream);
        gpu_stream_synchronize(blocks ? NULL : stream);
    }
    expect_random(device, size, rounds() - 1);
}

static void tensors_into_an_idle_context(void)
{
    upload_and_synchronize(false, false, 600 * KIB + 3);
    upload_and_synchronize(false, true, 600 * KIB + 3);
}

static void tensors_behind_work(void)
{
    upload_and_synchronize(true, false, 600 * KIB + 3);
}

static void blocking_uploads_behind_work(void)
{
    upload_and_synchronize(true, true, 600 * KIB + 3);
}

/* Too long for the staging, so it waits for its stream. */
static void long_tensors_behind_work(void)
{
    upload_and_synchronize(true, false, 3 * MIB + 1);
}

/* More than the staging first holds, and nothing proves any of it complete. */
static void a_stream_of_uploads_behind_work(void)
{
    size_t size = MIB + 7;
    CUstream stream = new_stream(0);
    char *device = gpu_allocate(rounds() * size);
    CHECK(cuMemsetD8Async((CUdeviceptr)device, 1, KIB, stream));
    for (unsigned round = 0; round < rounds(); round++)
        upload_random(device + round * size, size, round, stream);
    for (unsigned round = 0; round < rounds(); round++)
        expect_random(device + round * size, size, round);
}

static unsigned calls;

static void count_call(void *expected)
{
    SAME(calls++, (uintptr_t)expected);
}

static void count_callback(CUstream stream, CUresult status, void *expected)
{
    (void)stream;
    CHECK(status);
    count_call(expected);
}

static void host_functions(void)
{
    CUstream stream = new_stream(0);
    for (uintptr_t round = 0; round < rounds(); round++) {
        CHECK(cuLaunchHostFunc(stream, count_call, (void *)(2 * round)));
        CHECK(cuStreamAddCallback(stream, count_callback, (void *)(2 * round + 1), 0));
    }
    FAILS(cuStreamAddCallback(stream, count_callback, NULL, 1), CUDA_ERROR_INVALID_VALUE);
    gpu_stream_synchronize(stream);
    SAME(calls, 2 * rounds());
}

static atomic_bool is_done;

static void *keep_giving_work(void *device)
{
    gpu_enter_thread();
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (unsigned value = 0; !is_done; value++) {
        CHECK(cuMemsetD32Async((CUdeviceptr)device, value, 1, stream));
        gpu_stream_synchronize(stream);
        SAME(word_at(device), value);
        usleep(value % 8 * 100);
    }
    return NULL;
}

static void another_threads_work_breaks_into_uploads(void)
{
    size_t size = 2 * MIB + 5;
    void *device = gpu_allocate(size);
    CUstream stream = new_stream(0);
    pthread_t thread = start_thread(keep_giving_work, zeroed_words(1));
    for (unsigned round = 0; round < 10; round++) {
        upload_random(device, size, round, round % 2 ? stream : NULL);
        expect_random(device, size, round);
    }
    is_done = true;
    CHECK(pthread_join(thread, NULL));
}

enum {
    FLOOD = 1500 /* more than a stream's queue in the driver holds */
};

static atomic_uint flooded;

static void *flood(void *stream)
{
    gpu_enter_thread();
    unsigned *device = gpu_allocate(sizeof *device);
    for (unsigned value = 1; value <= FLOOD; flooded = value++)
        gpu_upload_async(device, &value, sizeof value, stream);
    gpu_stream_synchronize(stream);
    SAME(word_at(device), FLOOD);
    return NULL;
}

/* If they were all posted, one would block in the driver ahead of the call that frees their stream.
 */
static void a_flood_of_uploads_holds_up_only_its_thread(void)
{
    NEEDS_SEPARATE_QUEUES();
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr word = (CUdeviceptr)zeroed_words(1);
    void *device = gpu_allocate((size_t)4 * MIB);
    gpu_fill(device, 0, 1);
    upload_random(device, (size_t)4 * MIB, 1, other); /* so that the staging grows */
    gpu_synchronize();
    CHECK(cuStreamWaitValue32(held, word, 1, CU_STREAM_WAIT_VALUE_EQ));
    pthread_t thread = start_thread(flood, held);
    for (unsigned seen = 0; !seen || seen != flooded; usleep(200000))
        seen = flooded;
    CHECK(cuStreamWriteValue32(other, word, 1, 0));
    CHECK(pthread_join(thread, NULL));
}

static void a_bad_free_fails_at_once(void)
{
    char *device = gpu_allocate(KIB);
    FAILS(cuMemFree((CUdeviceptr)(device + 1)), CUDA_ERROR_INVALID_VALUE);
    gpu_free(device);
    FAILS(cuMemFree((CUdeviceptr)device), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemcpyHtoD((CUdeviceptr)device, &calls, 1), CUDA_ERROR_INVALID_VALUE);
}

static void take_time(void *finished)
{
    usleep(20000);
    *(atomic_bool *)finished = true;
}

static void a_free_waits_for_work(void)
{
    static atomic_bool finished;
    void *device = gpu_allocate(KIB);
    CHECK(cuLaunchHostFunc(new_stream(0), take_time, &finished));
    gpu_free(device);
    EXPECT(finished, "the free did not wait");
}

static void large_frees(void)
{
    size_t total;
    void *halves[2];
    CHECK(cuDeviceTotalMem(&total, gpu.device));
    for (unsigned round = 0; round < rounds(); round++) {
        for (size_t i = 0; i < COUNT_OF(halves); i++)
            halves[i] = gpu_allocate(total / 100);
        for (size_t i = 0; i < COUNT_OF(halves); i++)
            gpu_free(halves[i]);
    }
}

static atomic_int late_status = -1;

static void note_status(CUstream stream, CUresult status, void *unused)
{
    (void)stream, (void)unused;
    late_status = (int)status;
}

/* The context is lost, so the program ends here. */
static void a_callback_behind_a_fault_gets_the_error(void)
{
    CUdeviceptr nowhere = 8;
    unsigned amount = 1;
    LAUNCH(add, one_thread(NULL), nowhere, amount);
    usleep(100000);
    CUresult result = cuStreamAddCallback(NULL, note_status, NULL, 0);
    for (time_t began = time(NULL); result == CUDA_SUCCESS && late_status < 0; usleep(100))
        EXPECT(time(NULL) - began < PATIENCE_SECONDS, "the callback never ran");
    SAME(result ? (int)result : late_status, CUDA_ERROR_ILLEGAL_ADDRESS);
    FAILS(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    puts("PASSED");
    exit(EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(allocate_fill_and_free_500_tensors),
        CASE(tensors_into_an_idle_context),
        CASE(tensors_behind_work),
        CASE(blocking_uploads_behind_work),
        CASE(long_tensors_behind_work),
        CASE(a_stream_of_uploads_behind_work),
        CASE(host_functions),
        CASE(large_frees),
        CASE(another_threads_work_breaks_into_uploads),
        CASE(a_flood_of_uploads_holds_up_only_its_thread),
        CASE(a_bad_free_fails_at_once),
        CASE(a_free_waits_for_work),
        CASE(a_callback_behind_a_fault_gets_the_error),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
