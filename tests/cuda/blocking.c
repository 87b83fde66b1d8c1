/* Calls that a driver may block until a stream goes on, and calls that it would not. Whatever ends
 * on the driver must end here too. */
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/cuda/support/add.h"
#include "tests/cuda/support/buffers.h"

enum {
    QUEUES = 8 /* that a driver gives its streams in turn */
};

static void nap(void *microseconds)
{
    usleep((useconds_t)(uintptr_t)microseconds);
}

static void nap_then_times_ten(void *word)
{
    usleep(20000);
    times_ten(word);
}

static void await_release(void *semaphore)
{
    CHECK(sem_wait(semaphore));
}

/* One that has never been launched, so that the driver has yet to load it. */
static CUfunction new_add(void)
{
    CUmodule module;
    CUfunction add;
    CHECK(cuModuleLoadData(&module, kernel_image));
    CHECK(cuModuleGetFunction(&add, module, "add"));
    return add;
}

static void launch(CUfunction add, void *word, unsigned amount, CUstream stream)
{
    CHECK(cuLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&word, &amount}, NULL));
}

static void bytes_pass_a_callback_that_blocks_a_launch(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    for (enum kind kind = PINNED; kind <= MANAGED; kind++) {
        struct buffer host = buffer_create(kind, sizeof(unsigned), 1);
        unsigned *device = gpu_copy_of(&(unsigned){1}, sizeof *device);
        CUfunction add = new_add();
        gpu_download_async(host.bytes, device, host.size, stream);
        CHECK(cuLaunchHostFunc(stream, nap_then_times_ten, host.bytes));
        gpu_upload_async(device, host.bytes, host.size, stream);
        launch(add, device, 2, stream);
        launch(add, device, 3, stream);
        gpu_download_async(host.bytes, device, host.size, stream);
        gpu_stream_synchronize(stream);
        memcpy(host.model, &(unsigned){15}, host.size);
        buffer_check_and_destroy(&host);
    }
}

struct writing {
    sem_t written;
    unsigned *word;
};

static void write_then_linger(void *data)
{
    struct writing *writing = data;
    *writing->word = 7;
    CHECK(sem_post(&writing->written));
    usleep(50000);
}

/* The launch that finds the callback's write comes after the one that is blocked. */
static void a_callbacks_write_reaches_work_that_was_queued_before_it(void)
{
    struct writing writing = {.word = gpu_allocate_pinned(sizeof(unsigned))};
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUfunction add = new_add();
    unsigned *other = zeroed_words(1);
    CHECK(sem_init(&writing.written, 0, 0));
    launch_add(writing.word, 0, stream);
    CHECK(cuLaunchHostFunc(stream, write_then_linger, &writing));
    launch_add(writing.word, 1, stream);
    launch(add, other, 1, stream);
    CHECK(sem_wait(&writing.written));
    launch_add(other, 1, stream);
    gpu_stream_synchronize(stream);
    SAME(*writing.word, 8);
    SAME(word_at(other), 2);
}

static void loads_and_frees_wait_out_a_callback(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *host = gpu_allocate_pinned(sizeof *host), *device = gpu_copy_of(&(unsigned){3}, 4);
    void *on_device = gpu_allocate(1), *pinned = gpu_allocate_pinned(1);
    for (int way = 0; way < 3; way++) {
        gpu_download_async(host, device, sizeof *host, stream);
        CHECK(cuLaunchHostFunc(stream, nap_then_times_ten, host));
        gpu_upload_async(device, host, sizeof *host, stream);
        if (way == 0)
            new_add();
        else
            CHECK(way == 1 ? cuMemFree((CUdeviceptr)on_device) : cuMemFreeHost(pinned));
    }
    gpu_stream_synchronize(stream);
    SAME(word_at(device), 3000);
}

static void a_small_upload_does_not_wait_for_another_streams_callback(void)
{
    CUstream held = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *words = zeroed_words(QUEUES);
    sem_t released;
    CHECK(sem_init(&released, 0, 0));
    for (unsigned i = 0; i < QUEUES; i++) {
        CUstream other = new_stream(CU_STREAM_NON_BLOCKING);
        gpu_synchronize();
        CHECK(cuLaunchHostFunc(held, await_release, &released));
        gpu_upload_async(words + i, &i, sizeof i, other);
        FAILS(cuStreamQuery(held), CUDA_ERROR_NOT_READY);
        CHECK(sem_post(&released));
        gpu_stream_synchronize(other);
        SAME(word_at(words + i), i);
    }
    gpu_synchronize();
}

static void allocations_and_uploads_need_only_one_free_queue(void)
{
    NEEDS_SEPARATE_QUEUES();
    struct buffer source = buffer_create(PAGEABLE, 1 << 20, 1);
    CUstream streams[QUEUES];
    sem_t released;
    CHECK(sem_init(&released, 0, 0));
    for (size_t i = 0; i < QUEUES; i++)
        streams[i] = new_stream(CU_STREAM_NON_BLOCKING);
    for (size_t open = 0; open < QUEUES; open++) {
        for (size_t i = 1; i < QUEUES; i++)
            CHECK(cuLaunchHostFunc(streams[(open + i) % QUEUES], await_release, &released));
        struct buffer target = {DEVICE, source.size, gpu_allocate(source.size),
                                malloc(source.size)};
        memcpy(target.model, source.model, source.size);
        gpu_upload_async(target.bytes, source.bytes, source.size, streams[open]);
        gpu_stream_synchronize(streams[open]);
        for (size_t i = 1; i < QUEUES; i++)
            CHECK(sem_post(&released));
        buffer_check_and_destroy(&target);
    }
    buffer_check_and_destroy(&source);
}

struct uploader {
    struct buffer source, target;
    CUstream stream;
    atomic_bool is_over;
};

static void *upload_again_and_again(void *argument)
{
    struct uploader *uploader = argument;
    gpu_enter_thread();
    size_t size = uploader->source.size;
    unsigned char *back = malloc(size);
    for (int round = 0; !uploader->is_over; round++) {
        memset(uploader->source.bytes, round, size);
        gpu_upload_async(uploader->target.bytes, uploader->source.bytes, size, uploader->stream);
        gpu_download_async(back, uploader->target.bytes, size, uploader->stream);
        gpu_stream_synchronize(uploader->stream);
        EXPECT(memcmp(back, uploader->source.bytes, size) == 0, "an upload lost bytes");
    }
    free(back);
    return NULL;
}

/* This thread holds each queue in turn, and needs a later call of its own to let it go. */
static void hold_queues_beside_uploads(size_t size, unsigned rounds, useconds_t pause)
{
    struct uploader uploader = {{.size = size, .bytes = malloc(size)},
                                {.bytes = gpu_allocate(size)},
                                new_stream(CU_STREAM_NON_BLOCKING),
                                false};
    CUdeviceptr word = (CUdeviceptr)zeroed_words(1);
    CUstream streams[QUEUES];
    for (size_t i = 0; i < QUEUES; i++)
        streams[i] = new_stream(CU_STREAM_NON_BLOCKING);
    pthread_t thread = start_thread(upload_again_and_again, &uploader);
    for (unsigned i = 1; i <= rounds; i++) {
        CUstream held = streams[i % QUEUES], other = streams[(i + 1) % QUEUES];
        CHECK(cuStreamWaitValue32(held, word, i, CU_STREAM_WAIT_VALUE_GEQ));
        usleep(pause);
        CHECK(cuStreamWriteValue32(other, word, i, 0));
        gpu_synchronize();
        usleep(pause);
    }
    uploader.is_over = true;
    CHECK(pthread_join(thread, NULL));
    free(uploader.source.bytes);
}

static void uploads_keep_no_other_thread_from_letting_go(void)
{
    NEEDS_SEPARATE_QUEUES();
    hold_queues_beside_uploads(16 << 20, 5 * QUEUES, 1000);
    hold_queues_beside_uploads(4096, 100 * QUEUES, 0);
}

static void small_managed_allocations_wait_for_nothing(void)
{
    NEEDS_SEPARATE_QUEUES();
    sem_t released;
    CUdeviceptr small[4];
    CHECK(sem_init(&released, 0, 0));
    CHECK(cuLaunchHostFunc(new_stream(CU_STREAM_NON_BLOCKING), await_release, &released));
    for (size_t i = 0; i < COUNT_OF(small); i++)
        CHECK(cuMemAllocManaged(&small[i], 4, CU_MEM_ATTACH_GLOBAL));
    CHECK(sem_post(&released));
    for (size_t i = 0; i < COUNT_OF(small); i++)
        CHECK(cuMemFree(small[i]));
}

static CUgraph capture_upload(void *to, const void *from, size_t size, CUstream stream)
{
    CUgraph graph;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpu_upload_async(to, from, size, stream);
    CHECK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static void destroying_a_graph_waits_for_nothing(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned pageable = 1;
    CUgraph graph = capture_upload(zeroed_words(1), &pageable, sizeof pageable, stream);
    sem_t released;
    CHECK(sem_init(&released, 0, 0));
    CHECK(cuLaunchHostFunc(stream, await_release, &released));
    CHECK(cuGraphDestroy(graph));
    CHECK(sem_post(&released));
    gpu_stream_synchronize(stream);
}

static void *free_host_memory(void *buffers)
{
    gpu_enter_thread();
    for (size_t i = 0; i < 2; i++)
        buffer_check_and_destroy((struct buffer *)buffers + i);
    return NULL;
}

static void freeing_host_memory_spares_another_threads_capture(void)
{
    struct buffer buffers[] = {buffer_create(PINNED, 100, 1), buffer_create(REGISTERED, 100, 2)};
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *word = zeroed_words(1);
    CUgraph graph;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    launch_add(word, 1, stream);
    on_another_thread(free_host_memory, buffers);
    CHECK(cuStreamEndCapture(stream, &graph));
}

/* More than a worker will keep behind a call that is blocked. */
static void a_huge_image_waits_its_turn(void)
{
    static const char HEAD[] = ".version 7.0\n.target sm_75\n.address_size 64\n";
    const size_t size = 300 << 20;
    char *image = memset(malloc(size), ' ', size - 1);
    memcpy(image, HEAD, strlen(HEAD));
    image[size - 1] = '\0';
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    unsigned *word = zeroed_words(1);
    CUfunction add = new_add();
    CHECK(cuLaunchHostFunc(stream, nap, (void *)2000000));
    launch(add, word, 1, stream);
    CHECK(cuModuleLoadData(&(CUmodule){0}, image));
    gpu_stream_synchronize(stream);
    SAME(word_at(word), 1);
    free(image);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(bytes_pass_a_callback_that_blocks_a_launch),
        CASE(a_callbacks_write_reaches_work_that_was_queued_before_it),
        CASE(loads_and_frees_wait_out_a_callback),
        CASE(a_small_upload_does_not_wait_for_another_streams_callback),
        CASE(allocations_and_uploads_need_only_one_free_queue),
        CASE(uploads_keep_no_other_thread_from_letting_go),
        CASE(small_managed_allocations_wait_for_nothing),
        CASE(destroying_a_graph_waits_for_nothing),
        CASE(freeing_host_memory_spares_another_threads_capture),
        CASE(a_huge_image_waits_its_turn), /* only by name */
    };
    return run_cases(CASES, COUNT_OF(CASES) - (argc == 1), argc, argv);
}
