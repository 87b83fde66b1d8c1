/* The CPU and running work signal to each other through host memory, with no call between. */
#ifdef __CUDACC__
extern "C" __global__ void answer(volatile unsigned *asked, volatile unsigned *answered,
                                  volatile unsigned *data, unsigned count, unsigned rounds)
{
    for (unsigned round = 1; round <= rounds; round++) {
        while (*asked != round) {
        }
        __threadfence_system();
        for (unsigned i = 0; i < count; i++)
            data[i] = data[i] + 1;
        __threadfence_system();
        *answered = round;
    }
}

extern "C" __global__ void copy_word(unsigned *to, const unsigned *from)
{
    *to = *from;
}
#else
#include "tests/cuda/support/flags.h"
#include "tests/cuda/support/peer.h"

enum {
    ROUNDS = 6
};

/* Each side adds one to all of the data, and then raises its flag. */
static void take_turns(unsigned *(*allocate)(size_t), unsigned count)
{
    unsigned *asked = allocate(1), *answered = allocate(1), *data = allocate(count),
             rounds = ROUNDS;
    LAUNCH(answer, one_thread(NULL), asked, answered, data, count, rounds);
    for (unsigned round = 1; round <= rounds; round++) {
        for (unsigned i = 0; i < count; i++)
            poke(data + i, 2 * round - 1);
        poke(asked, round);
        await_word(answered, round);
        for (unsigned i = count; i--;)
            SAME(peek(data + i), 2 * round);
    }
    gpu_synchronize();
}

static void pinned_flags_follow_their_data(void)
{
    take_turns(pinned_words, PAGE_WORDS);
    take_turns(pinned_words, LARGE_WORDS);
}

static void managed_flags_follow_their_data(void)
{
    take_turns(managed_words, PAGE_WORDS);
    take_turns(managed_words, LARGE_WORDS);
}

/* The flags exist first, and already hold values. */
static void check_pinned_flags(unsigned *(*allocate)(size_t), size_t flag_words)
{
    unsigned *asked = pinned_words(flag_words), *answered = pinned_words(flag_words);
    unsigned count = PAGE_WORDS, rounds = 1;
    *asked = *answered = 9;
    unsigned *data = allocate(count),
             *for_kernel = allocate == managed_words ? data : on_device(data);
    LAUNCH(answer, one_thread(NULL), asked, answered, for_kernel, count, rounds);
    for (unsigned i = 0; i < count; i++)
        poke(data + i, 6);
    poke(asked, 1);
    await_word(answered, 1);
    for (unsigned i = count; i--;)
        SAME(peek(data + i), 7);
    gpu_free_pinned(asked);
}

static unsigned *whole_pages(size_t count)
{
    return register_words(count, -1);
}

static unsigned *partial_pages(size_t count)
{
    return register_words(count + 1, -1);
}

static void pinned_flags_follow_data_of_other_kinds(void)
{
    check_pinned_flags(managed_words, 1);
    for (int i = 0; i < 16; i++) /* more than may start out mapped */
        managed_words(1 << 14);
    check_pinned_flags(partial_pages, 2);
    check_pinned_flags(whole_pages, 1);
}

static void registered_data_comes_before_a_pinned_flag(void)
{
    check_pinned_flags(whole_pages, 16);
}

static void flags_lie_in_large_buffers(void)
{
    unsigned *(*const allocate[])(size_t) = {pinned_words, managed_words};
    for (size_t i = 0; i < COUNT_OF(allocate); i++) {
        unsigned *asked = allocate[i](LARGE_WORDS), *answered = asked + LARGE_WORDS - 1;
        unsigned count = 0, rounds = 2;
        LAUNCH(answer, one_thread(NULL), asked, answered, asked, count, rounds);
        for (unsigned round = 1; round <= rounds; round++) {
            poke(asked, round);
            await_word(answered, round);
        }
        gpu_synchronize();
    }
}

static void a_flag_that_is_set_before_a_synchronize_ends_it(void)
{
    unsigned *flag = pinned_words(1);
    CHECK(cuStreamWaitValue32(NULL, (CUdeviceptr)flag, 1, CU_STREAM_WAIT_VALUE_EQ));
    poke(flag, 1);
    gpu_synchronize();
}

static void a_download_arrives_with_no_further_call(void)
{
    unsigned *from = zeroed_words(1);
    for (size_t count = 1; count <= LARGE_WORDS; count *= LARGE_WORDS) {
        unsigned *to = pinned_words(count);
        CHECK(cuMemsetD32Async((CUdeviceptr)from, 7, 1, NULL));
        gpu_download_async(to, from, sizeof *to, NULL);
        await_word(to, 7);
        gpu_synchronize();
    }
}

static void check_gated_source(unsigned *input, bool by_copy)
{
    unsigned *gate = zeroed_words(1), *output = zeroed_words(1);
    unsigned *source = by_copy ? input : on_device(input);
    CUstream gated = new_stream(CU_STREAM_NON_BLOCKING), other = new_stream(CU_STREAM_NON_BLOCKING);
    LAUNCH(copy_word, one_thread(gated), output, gate); /* so that it is loaded */
    poke(input, 1);
    CHECK(cuStreamWaitValue32(gated, (CUdeviceptr)gate, 1, CU_STREAM_WAIT_VALUE_EQ));
    if (by_copy)
        gpu_upload_async(output, input, sizeof *input, gated);
    else
        LAUNCH(copy_word, one_thread(gated), output, source);
    poke(input, 2);
#ifdef __SANITIZE_THREAD__
    CHECK(cuStreamWriteValue32(other, (CUdeviceptr)gate, 1, 0)); /* a set is not atomic */
#else
    CHECK(cuMemsetD32Async((CUdeviceptr)gate, 1, 1, other));
#endif
    gpu_stream_synchronize(other);
    gpu_stream_synchronize(gated);
    SAME(word_at(output), 2);
    gpu_stream_destroy(gated);
    gpu_stream_destroy(other);
}

static void a_source_is_read_after_its_gate_opens(void)
{
    NEEDS_SEPARATE_QUEUES();
    for (int by_copy = 0; by_copy < 2; by_copy++) {
        check_gated_source(pinned_words(LARGE_WORDS), by_copy);
        check_gated_source(register_words(LARGE_WORDS, -1), by_copy);
        check_gated_source(register_words(PAGE_WORDS, -1), by_copy);
    }
}

static void download_and_record(void)
{
    CUipcEventHandle handle;
    CUevent event;
    unsigned *shared = register_words(LARGE_WORDS, hear(&(char){0}, 1));
    unsigned *from = zeroed_words(LARGE_WORDS);
    CHECK(cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
    CHECK(cuIpcGetEventHandle(&handle, event));
    TELL(handle);
    await_turn();
    CHECK(cuMemsetD32Async((CUdeviceptr)from, 7, LARGE_WORDS, NULL));
    gpu_download_async(shared, from, LARGE_WORDS * sizeof *from, NULL);
    gpu_event_record(event, NULL);
    give_turn();
    await_turn();
    gpu_synchronize();
}

static void another_process_learns_of_a_download_by_an_event(void)
{
    CUipcEventHandle handle;
    CUevent event;
    size_t size = LARGE_WORDS * sizeof(unsigned);
    int file = memfd_create("shared", MFD_CLOEXEC);
    CHECK(ftruncate(file, (off_t)size));
    const unsigned *shared = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    START_PEER(download_and_record);
    tell("", 1, file);
    HEAR(handle);
    CHECK(cuIpcOpenEventHandle(&event, handle));
    give_turn();
    await_turn();
    gpu_event_synchronize(event);
    SAME(peek(shared + LARGE_WORDS - 1), 7);
    gpu_event_destroy(event);
    give_turn();
    finish_peer();
}

int main(int argc, char **argv)
{
    static const struct test_case PARTS[] = {CASE(download_and_record)};
    static const struct test_case CASES[] = {
        CASE(pinned_flags_follow_data_of_other_kinds),
        CASE(pinned_flags_follow_their_data),
        CASE(managed_flags_follow_their_data),
        CASE(registered_data_comes_before_a_pinned_flag),
        CASE(flags_lie_in_large_buffers),
        CASE(a_flag_that_is_set_before_a_synchronize_ends_it),
        CASE(a_download_arrives_with_no_further_call),
        CASE(a_source_is_read_after_its_gate_opens),
        CASE(another_process_learns_of_a_download_by_an_event),
    };
    play_if_peer(PARTS, COUNT_OF(PARTS), argc, argv);
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
