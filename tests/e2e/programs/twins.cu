/* What is sent of the program's own memory, and when. */
#ifdef __CUDACC__
extern "C" __global__ void sum(unsigned *total, const unsigned *words, unsigned count,
                               unsigned stride)
{
    *total = 0;
    for (unsigned i = 0; i < count; i++)
        *total += words[i * stride];
}

extern "C" __global__ void store_inverted(unsigned long long inverted, unsigned value)
{
    *(unsigned *)~inverted = value;
}
#else
#include <unistd.h>

#include "tests/cuda/support/cases.h"

enum {
    PAGE_WORDS = 1024,
    PAGES = 600,
    RACES = 100,
    LARGE_WORDS = 1 << 18
};

static unsigned sum_of_pages(const unsigned *words)
{
    unsigned *total = zeroed_words(1), count = PAGES, stride = PAGE_WORDS;
    LAUNCH(sum, one_thread(NULL), total, words, count, stride);
    return word_at(total);
}

static void check_writes(unsigned *words)
{
    memset(words, 0, (size_t)PAGES * PAGE_WORDS * sizeof *words);
    SAME(sum_of_pages(words), 0);
    /* More runs of pages than one question to the kernel returns, and the same pages again. */
    for (unsigned round = 1; round <= 3; round++) {
        for (size_t page = 1; page < PAGES; page += 2)
            words[page * PAGE_WORDS] = round;
        SAME(sum_of_pages(words), round * PAGES / 2);
    }
    int ends[2];
    unsigned thousand = 1000;
    CHECK(pipe(ends));
    SAME(write(ends[1], &thousand, sizeof thousand), sizeof thousand);
    SAME(read(ends[0], words, sizeof thousand), sizeof thousand);
    SAME(sum_of_pages(words), 1000 + 3 * PAGES / 2);
}

static void every_written_page_reaches_the_next_kernel(void)
{
    size_t size = (size_t)PAGES * PAGE_WORDS * sizeof(unsigned) + 12;
    CUdeviceptr managed;
    CHECK(cuMemAllocManaged(&managed, size, CU_MEM_ATTACH_GLOBAL));
    check_writes((unsigned *)managed);
    CHECK(cuMemFree(managed));
    check_writes(gpu_allocate_pinned(size));
}

static CUgraphExec graph_that_uploads(unsigned *device, const unsigned *words, size_t count)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUgraph graph, clone;
    CUgraphExec executable;
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    gpu_upload_async(device, words, count * sizeof *words, stream);
    CHECK(cuStreamEndCapture(stream, &graph));
    CHECK(cuGraphClone(&clone, graph));
    CHECK(cuGraphDestroy(graph));
    CHECK(cuGraphInstantiate(&executable, clone, 0));
    CHECK(cuGraphDestroy(clone));
    return executable;
}

static void a_destroyed_graph_leaves_its_memory_to_others(void)
{
    static unsigned words[64];
    unsigned *device = zeroed_words(COUNT_OF(words));
    for (unsigned count = 1; count <= COUNT_OF(words); count *= 4) {
        CUgraphExec graph = graph_that_uploads(device, words, count);
        words[count - 1] = count;
        CHECK(cuGraphLaunch(graph, NULL));
        SAME(word_at(device + count - 1), count);
        CHECK(cuGraphExecDestroy(graph));
    }
}

static void only_a_launched_graphs_memory_is_sent(void)
{
    static unsigned secret[LARGE_WORDS], word;
    unsigned *device = zeroed_words(LARGE_WORDS);
    graph_that_uploads(device, secret, LARGE_WORDS);
    CUgraphExec other = graph_that_uploads(device, &word, 1);
    memset(secret, 0x5a, sizeof secret);
    word = 7;
    CHECK(cuGraphLaunch(other, NULL));
    SAME(word_at(device), 7);
}

static void a_capture_ends_with_its_stream(void)
{
    unsigned *device = zeroed_words(1);
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CHECK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    gpu_stream_destroy(stream);
    for (unsigned i = 0; i < 100; i++)
        CHECK(cuMemsetD32Async((CUdeviceptr)device, i, 1, NULL));
    SAME(word_at(device), 99);
}

/* The later launches are held back for one search, which must still cover the buffer. */
static void a_buffer_is_freed_behind_the_launches_that_read_it(void)
{
    unsigned *total = zeroed_words(1), one = 1;
    for (unsigned round = 1; round <= 20; round++) {
        unsigned *words;
        CHECK(cuMemAllocHost((void **)&words, 4 * sizeof *words * PAGE_WORDS));
        words[0] = 0;
        const unsigned *second = words + 1;
        for (int i = 0; i < 3; i++)
            LAUNCH(sum, one_thread(NULL), total, words, one, one);
        words[1] = round;
        LAUNCH(sum, one_thread(NULL), total, second, one, one);
        gpu_free_pinned(words);
        SAME(word_at(total), round);
    }
}

static struct {
    pthread_barrier_t turn;
    unsigned *buffer;
} race;

static void *map_each_buffer(void *unused)
{
    gpu_enter_thread();
    for (unsigned round = 0; round < RACES; round++) {
        CUdeviceptr address;
        pthread_barrier_wait(&race.turn);
        CHECK(cuMemHostGetDevicePointer(&address, race.buffer, 0));
        pthread_barrier_wait(&race.turn);
    }
    return unused;
}

static void a_buffer_is_mapped_while_a_download_is_queued(void)
{
    unsigned *device = zeroed_words(1);
    CHECK(pthread_barrier_init(&race.turn, NULL, 2));
    pthread_t thread = start_thread(map_each_buffer, NULL);
    for (unsigned round = 1; round <= RACES; round++) {
        race.buffer = gpu_allocate_pinned(17 * sizeof *device * PAGE_WORDS);
        CHECK(cuMemsetD32((CUdeviceptr)device, round, 1));
        pthread_barrier_wait(&race.turn);
        gpu_download_async(race.buffer, device, sizeof *device, NULL);
        pthread_barrier_wait(&race.turn);
        gpu_synchronize();
        SAME(*race.buffer, round);
        gpu_free_pinned(race.buffer);
    }
    CHECK(pthread_join(thread, NULL));
}

/* The rest hold only through a twin, and end the process's use of the device. */

static void a_missed_pointer_faults(void)
{
    unsigned *words = gpu_allocate_pinned(LARGE_WORDS * sizeof *words), *device = zeroed_words(1);
    unsigned long long inverted = ~(uintptr_t)words;
    unsigned value = 7;
    gpu_download_async(words, device, sizeof *words, NULL);
    LAUNCH(store_inverted, one_thread(NULL), inverted, value);
    FAILS(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
    puts("PASSED");
    exit(EXIT_SUCCESS);
}

/* The CPU's write may get there first, which is an order that a GPU could show too. */
static void a_lost_write_is_an_error(void)
{
    unsigned *word = gpu_allocate_pinned(sizeof *word);
    unsigned long long inverted = ~(uintptr_t)word;
    for (unsigned value = 1; value < 200; value += 2) {
        LAUNCH(store_inverted, one_thread(NULL), inverted, value);
        *word = value + 1;
        if (cuCtxSynchronize() == CUDA_ERROR_NOT_SUPPORTED) {
            FAILS(cuCtxSynchronize(), CUDA_ERROR_NOT_SUPPORTED);
            puts("PASSED");
            exit(EXIT_SUCCESS);
        }
    }
    EXPECT(false, "both sides wrote one word, and no call failed");
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(every_written_page_reaches_the_next_kernel),
        CASE(a_destroyed_graph_leaves_its_memory_to_others),
        CASE(only_a_launched_graphs_memory_is_sent),
        CASE(a_capture_ends_with_its_stream),
        CASE(a_buffer_is_freed_behind_the_launches_that_read_it),
        CASE(a_buffer_is_mapped_while_a_download_is_queued),
        CASE(a_missed_pointer_faults),
        CASE(a_lost_write_is_an_error),
    };
    return run_cases(CASES, COUNT_OF(CASES) - (argc == 1 ? 2 : 0), argc, argv);
}
#endif
