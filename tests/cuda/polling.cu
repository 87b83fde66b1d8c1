/* A kernel that polls a word holds its stream back, though no call says so. */
#ifdef __CUDACC__
extern "C" __global__ void await_one(volatile unsigned *gate)
{
    while (*gate != 1) {
    }
    __threadfence_system();
}

extern "C" __global__ void put(volatile unsigned *to, unsigned value)
{
    *to = value;
}

extern "C" __global__ void copy_word(unsigned *to, const unsigned *from)
{
    *to = *from;
}

extern "C" __global__ void count_until(volatile unsigned *counter, volatile unsigned *gate)
{
    for (unsigned i = 1; *gate != 1; i++)
        *counter = i;
    *counter = 0;
}

extern "C" __global__ void count_torn_pairs(unsigned *torn, const uint2 *pair, unsigned last)
{
    for (unsigned first = 0, second = 0; first != last; *torn += first != second)
        asm volatile("ld.volatile.v2.u32 {%0, %1}, [%2];" : "=r"(first), "=r"(second) : "l"(pair));
}

extern "C" __global__ void write_pairs(uint2 *pair, unsigned last)
{
    for (unsigned i = 1; i <= last; i++)
        asm volatile("st.volatile.v2.u32 [%1], {%0, %0};" : : "r"(i), "l"(pair));
}

extern "C" __global__ void store_through(unsigned *volatile *slot)
{
    while (!*slot) {
    }
    **slot = 7;
}
#else
#include "tests/cuda/support/flags.h"

enum {
    QUEUE_FILL = 3000, /* launches; more than a driver's queue is known to hold */
    PITCH_WORDS = 32,
    MAILBOX_WORDS = 16,
};

enum opener {
    BY_FLAG,
    BY_MAILBOX, /* a flag that changes with the words around it */
    BY_WRITTEN_VALUE,
    BY_UPLOAD,
    BY_KERNEL,
    OPENER_COUNT
};

struct gate {
    enum opener opener;
    unsigned *word;
    CUstream held, other;
};

/* Loading a kernel may wait for the device, so it must not come while one polls. */
static struct gate gate_create(enum opener opener)
{
    const char *const names[] = {"await_one", "put", "copy_word", "count_until", "store_through"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        CHECK(cuFuncLoad(kernel_named(names[i])));
    return (struct gate){opener,
                         opener <= BY_MAILBOX ? pinned_words(MAILBOX_WORDS) : zeroed_words(1),
                         new_stream(CU_STREAM_NON_BLOCKING), new_stream(CU_STREAM_NON_BLOCKING)};
}

static void gate_close(struct gate *gate)
{
    LAUNCH(await_one, one_thread(gate->held), gate->word);
}

static void gate_open(struct gate *gate)
{
    static unsigned one = 1;
    for (size_t i = 1; gate->opener == BY_MAILBOX && i < MAILBOX_WORDS; i++)
        poke(gate->word + i, 5);
    if (gate->opener <= BY_MAILBOX)
        poke(gate->word, 1);
    else if (gate->opener == BY_KERNEL)
        LAUNCH(put, one_thread(gate->other), gate->word, one);
#ifndef __SANITIZE_THREAD__ /* a copy is not atomic */
    else if (gate->opener == BY_UPLOAD)
        gpu_upload_async(gate->word, &one, sizeof one, gate->other);
#endif
    else
        CHECK(cuStreamWriteValue32(gate->other, (CUdeviceptr)gate->word, 1, 0));
}

static void gate_destroy(struct gate *gate)
{
    gpu_synchronize();
    gpu_stream_destroy(gate->held);
    gpu_stream_destroy(gate->other);
}

static void fill_end(unsigned *last, unsigned value)
{
    for (size_t i = 0; i < PAGE_WORDS; i++)
        poke(last - i, value);
}

/* Two copies of it wait, so that the second can't hide the first's bytes. */
static void check_late_source(enum opener opener, unsigned *input)
{
    struct gate gate = gate_create(opener);
    unsigned *output = zeroed_words(LARGE_WORDS + 2), *last = input + LARGE_WORDS - 1;
    CUDA_MEMCPY2D column = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                            .srcHost = last - PITCH_WORDS,
                            .srcPitch = PITCH_WORDS * sizeof *input,
                            .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                            .dstDevice = (CUdeviceptr)(output + LARGE_WORDS),
                            .dstPitch = sizeof *input,
                            .WidthInBytes = sizeof *input,
                            .Height = 2};
    gate_close(&gate);
    fill_end(last, 2);
    gpu_upload_async(output, input, LARGE_WORDS * sizeof *input, gate.held);
    fill_end(last, 1);
    CHECK(cuMemcpy2DAsync(&column, gate.held));
    fill_end(last, 3); /* with 2, only the column would differ, and two words pass for flags */
    gate_open(&gate);
    gate_destroy(&gate);
    SAME(word_at(output + LARGE_WORDS - 1), 3);
    SAME(word_at(output + LARGE_WORDS + 1), 3);
}

static void a_copy_reads_its_source_after_the_kernel_before_it(void)
{
    NEEDS_SEPARATE_QUEUES();
    for (int opener = 0; opener < OPENER_COUNT; opener++) {
        check_late_source(opener, pinned_words(LARGE_WORDS));
        check_late_source(opener, register_words(LARGE_WORDS + 1, -1));
    }
}

static void a_later_download_goes_to_the_source(void)
{
    struct gate gate = gate_create(BY_FLAG);
    unsigned *buffer = pinned_words(LARGE_WORDS), *device = zeroed_words(2), *second = device + 1;
    gate_close(&gate);
    gpu_upload_async(device, buffer, 2 * sizeof *buffer, gate.held);
    LAUNCH(copy_word, one_thread(gate.held), second, device);
    gpu_download_async(buffer, device, 2 * sizeof *buffer, gate.held);
    poke(buffer, 2);
    gate_open(&gate);
    gate_destroy(&gate);
    SAME(buffer[1], 2);
}

static void a_source_is_freed_as_soon_as_its_copy_is_released(void)
{
    struct gate gate = gate_create(BY_FLAG);
    unsigned *input = pinned_words(LARGE_WORDS), *output = zeroed_words(1);
    gate_close(&gate);
    gpu_upload_async(output, input, sizeof *input, gate.held);
    poke(input, 2);
    gate_open(&gate);
    gpu_free_pinned(input);
    gate_destroy(&gate);
    SAME(word_at(output), 2);
}

static void a_flag_is_freed_as_soon_as_it_is_set(void)
{
    struct gate gate = gate_create(BY_FLAG);
    gate_close(&gate);
    gate_open(&gate);
    gpu_free_pinned(gate.word);
    gate_destroy(&gate);
}

static void a_kernel_reads_its_input_after_the_kernel_before_it(void)
{
    NEEDS_SEPARATE_QUEUES();
    for (int opener = BY_WRITTEN_VALUE; opener < OPENER_COUNT; opener++) {
        struct gate gate = gate_create(opener);
        unsigned *input = managed_words(1), *output = zeroed_words(1);
        gate_close(&gate);
        LAUNCH(copy_word, one_thread(gate.held), output, input);
        CHECK(cuStreamQuery(gate.held) != CUDA_ERROR_NOT_READY);
        poke(input, 2);
        gate_open(&gate);
        gate_destroy(&gate);
        SAME(word_at(output), 2);
    }
}

static void a_graph_reads_pageable_memory_after_its_wait_node(void)
{
    NEEDS_SEPARATE_QUEUES();
    static unsigned input[LARGE_WORDS];
    for (int opener = BY_WRITTEN_VALUE; opener < OPENER_COUNT; opener++) {
        struct gate gate = gate_create(opener);
        unsigned *output = zeroed_words(LARGE_WORDS);
        CUgraph graph;
        CUgraphExec executable;
        CHECK(cuStreamBeginCapture(gate.held, CU_STREAM_CAPTURE_MODE_GLOBAL));
        CHECK(cuStreamWaitValue32(gate.held, (CUdeviceptr)gate.word, 1, CU_STREAM_WAIT_VALUE_EQ));
        gpu_upload_async(output, input, sizeof input, gate.held);
        CHECK(cuStreamEndCapture(gate.held, &graph));
        CHECK(cuGraphInstantiate(&executable, graph, 0));
        poke(input, 0);
        LAUNCH(copy_word, one_thread(gate.held), output, output);
        gpu_stream_synchronize(gate.held);
        CHECK(cuGraphLaunch(executable, gate.held));
        poke(input, 2);
        gate_open(&gate);
        gate_destroy(&gate);
        SAME(word_at(output), 2);
        CHECK(cuGraphExecDestroy(executable));
        CHECK(cuGraphDestroy(graph));
    }
}

static void a_kernel_learns_of_another_streams_download(void)
{
    NEEDS_SEPARATE_QUEUES();
    unsigned *to = pinned_words(LARGE_WORDS), *from = zeroed_words(1);
    for (unsigned round = 1; round <= 10; round++) {
        struct gate gate = gate_create(BY_KERNEL);
        gate_close(&gate);
        LAUNCH(put, one_thread(gate.other), from, round);
        gpu_download_async(to, from, sizeof *to, gate.other);
        gate_open(&gate);
        gpu_stream_synchronize(gate.held);
        SAME(peek(to), round);
        gate_destroy(&gate);
    }
}

static void *open_later(void *gate)
{
    usleep(200000);
    gate_open(gate);
    return NULL;
}

static void a_flag_passes_a_launch_that_waits_for_room(void)
{
    struct gate gate = gate_create(BY_FLAG);
    unsigned *output = zeroed_words(1);
    gate_close(&gate);
    pthread_t opener = start_thread(open_later, &gate);
    for (unsigned i = 1; i <= QUEUE_FILL; i++)
        LAUNCH(put, one_thread(gate.held), output, i);
    CHECK(pthread_join(opener, NULL));
    gate_destroy(&gate);
    SAME(word_at(output), QUEUE_FILL);
}

__attribute__((no_sanitize("thread"))) static void a_running_kernel_is_given_a_pointer(void)
{
    struct gate gate = gate_create(BY_FLAG);
    unsigned *volatile *slot = (void *)pinned_words(2), *target = pinned_words(LARGE_WORDS);
    LAUNCH(store_through, one_thread(gate.held), slot);
    CHECK(cuStreamQuery(gate.held) != CUDA_ERROR_NOT_READY);
    *slot = target;
    gate_destroy(&gate);
    SAME(*target, 7);
}

static void the_first_managed_memory_is_made_while_a_kernel_polls(void)
{
    struct gate gate = gate_create(BY_FLAG);
    unsigned *counter = pinned_words(1);
    LAUNCH(count_until, one_thread(gate.held), counter, gate.word);
    while (!peek(counter))
        usleep(20);
    unsigned *word = managed_words(1), value = 7;
    gate_open(&gate);
    LAUNCH(put, one_thread(gate.held), word, value);
    gate_destroy(&gate);
    SAME(*word, 7);
    SAME(*counter, 0);
}

/* NCCL's protocol for small messages rests on this. */
static void a_word_and_its_flag_move_together(void)
{
    NEEDS_SEPARATE_QUEUES();
    unsigned *torn = zeroed_words(1), *pair = zeroed_words(2), last = 20000;
    CHECK(cuFuncLoad(kernel_named("write_pairs")));
    LAUNCH(count_torn_pairs, one_thread(new_stream(CU_STREAM_NON_BLOCKING)), torn, pair, last);
    LAUNCH(write_pairs, one_thread(new_stream(CU_STREAM_NON_BLOCKING)), pair, last);
    gpu_synchronize();
    SAME(word_at(torn), 0);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(the_first_managed_memory_is_made_while_a_kernel_polls),
        CASE(a_copy_reads_its_source_after_the_kernel_before_it),
        CASE(a_later_download_goes_to_the_source),
        CASE(a_source_is_freed_as_soon_as_its_copy_is_released),
        CASE(a_flag_is_freed_as_soon_as_it_is_set),
        CASE(a_kernel_reads_its_input_after_the_kernel_before_it),
        CASE(a_graph_reads_pageable_memory_after_its_wait_node),
        CASE(a_kernel_learns_of_another_streams_download),
        CASE(a_flag_passes_a_launch_that_waits_for_room),
        CASE(a_running_kernel_is_given_a_pointer),
        CASE(a_word_and_its_flag_move_together),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
