/* What is sent of the program's own memory, and when. */
#ifdef __CUDACC__
extern "C" __global__ void sum(unsigned *total, const unsigned *words, unsigned count,
                               unsigned stride)
{
    *total = 0;
    for (unsigned i = 0; i < count; i++)
        *total += words[i * stride];
}
#else
#include <unistd.h>

#include "tests/cuda/support/cases.h"

enum {
    PAGE_WORDS = 1024,
    PAGES = 600,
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

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(every_written_page_reaches_the_next_kernel),
        CASE(a_destroyed_graph_leaves_its_memory_to_others),
        CASE(only_a_launched_graphs_memory_is_sent),
        CASE(a_capture_ends_with_its_stream),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
