/* Registered memory stays the program's own, whatever is done to let the device reach it. */
#ifdef __CUDACC__
extern "C" __global__ void add_one(unsigned *word)
{
    ++*word;
}
#else
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "tests/cuda/support/flags.h"

enum {
    SIZE = 5 << 20,
    WORDS = SIZE / sizeof(unsigned),
};

static unsigned *map_words(void)
{
    unsigned *words = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(words != MAP_FAILED, "no memory");
    return words;
}

static void add_one(unsigned *word)
{
    LAUNCH(add_one, one_thread(NULL), word);
    gpu_synchronize();
}

/* Two processes' own mappings can clash, so one of a few places must do. */
static unsigned *register_in_place(size_t skip, size_t count)
{
    for (int tries = 0; tries < 8; tries++) {
        unsigned *words = map_words() + skip;
        CHECK(cuMemHostRegister(words, count * sizeof *words, 0));
        if (on_device(words) == words)
            return words;
    }
    return NULL;
}

static void a_kernel_uses_the_programs_own_address(void)
{
    static const size_t SHAPES[][2] = {{0, PAGE_WORDS}, {0, WORDS}, {3, 1}, {3, WORDS - 9}};
    for (size_t i = 0; i < COUNT_OF(SHAPES); i++) {
        size_t count = SHAPES[i][1];
        unsigned *words = register_in_place(SHAPES[i][0], count), *last = words + count - 1;
        EXPECT(words, "shape %zu always has another address on the device", i);
        *last = 6;
        add_one(last);
        SAME(*last, 7);
        CHECK(cuMemHostUnregister(words));
        SAME(*last, 7);
    }
}

/* A driver may refuse to register a page twice. */
static void neighbours_share_a_page(void)
{
    unsigned *first = register_in_place(0, 10), *second = first + 10;
    EXPECT(first, "it always has another address on the device");
    for (unsigned round = 0; round < 2; round++) {
        CUresult result = cuMemHostRegister(second, LARGE_WORDS * sizeof *second, 0);
        if (result == CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED)
            return;
        CHECK(result);
        *second = 0;
        add_one(second);
        add_one(on_device(second));
        add_one(first);
        SAME(*second, 2);
        SAME(*first, round + 1);
        if (round)
            CHECK(cuMemHostUnregister(first));
        add_one(on_device(second));
        SAME(*second, 3);
        CHECK(cuMemHostUnregister(second));
    }
}

static struct {
    unsigned *words;
    atomic_uint sweeps;
    atomic_bool stops;
} writer;

__attribute__((no_sanitize("thread"))) static void *keep_counting(void *unused)
{
    for (; !writer.stops; writer.sweeps++) {
        for (size_t i = 1; i < WORDS; i += 64UL * PAGE_WORDS)
            SAME(syscall(SYS_getrandom, &writer.words[i], 1, 0), 1);
        for (size_t i = 0; i < WORDS; i += PAGE_WORDS)
            ++*(volatile unsigned *)&writer.words[i];
    }
    return unused;
}

static void another_threads_writes_are_kept(void)
{
    writer.words = map_words();
    pthread_t thread = start_thread(keep_counting, NULL);
    for (int i = 0; i < 5; i++) {
        CHECK(cuMemHostRegister(writer.words, SIZE, 0));
        CHECK(cuMemHostUnregister(writer.words));
    }
    writer.stops = true;
    CHECK(pthread_join(thread, NULL));
    for (size_t i = 0; i < WORDS; i += PAGE_WORDS)
        SAME(writer.words[i], writer.sweeps);
}

/* A driver may keep the pages from the child, which then dies. */
static void a_child_does_not_write_to_its_parents_pages(void)
{
    unsigned *words = register_words(PAGE_WORDS, -1);
    *words = 5;
    pid_t child = fork();
    if (!child)
        _exit((int)(*words)++);
    int status;
    SAME(waitpid(child, &status, 0), child);
    EXPECT(WIFSIGNALED(status) || WEXITSTATUS(status) == 5, "the child read another value");
    add_one(on_device(words));
    SAME(*words, 6);
}

/* Allocators count on this. */
static void check_ordinary(unsigned *words)
{
    SAME(words[WORDS - 1], 7);
    CHECK(madvise(words, SIZE, MADV_DONTNEED));
    SAME(words[WORDS - 1], 0);
    EXPECT(mremap(words, SIZE, 2UL * SIZE, MREMAP_MAYMOVE) != MAP_FAILED, "it is in pieces");
}

static void *sleep_for_good(void *unused)
{
    pause();
    return unused;
}

static void the_pages_are_ordinary_afterwards(void)
{
    unsigned *words = map_words();
    CUcontext context;
    words[WORDS - 1] = 7;
    CHECK(cuCtxCreate(&context, NULL, 0, gpu.device));
    CHECK(cuMemHostRegister(words, SIZE, 0));
    CHECK(cuCtxDestroy(context));
    gpu_enter_thread();
    check_ordinary(words);

    words = map_words();
    words[WORDS - 1] = 6;
    CHECK(cuMemHostRegister(words, SIZE, 0));
    add_one(on_device(words + WORDS - 1));
    pthread_t thread = start_thread(sleep_for_good, NULL);
    CHECK(cuMemHostUnregister(words));
    check_ordinary(words);
    CHECK(pthread_cancel(thread));
    CHECK(pthread_join(thread, NULL));
}

/* An open file that is read past the page cache may keep the pages where they are. */
static void a_moved_buffer_keeps_apart_from_the_next_at_its_address(void)
{
    unsigned *first = map_words(), *moved = map_words();
    *first = 1;
    CHECK(cuMemHostRegister(first, SIZE, 0));
    int file = open("/proc/self/exe", O_RDONLY | O_DIRECT | O_CLOEXEC);
    CHECK(cuMemHostUnregister(first));
    close(file);
    SAME(mremap(first, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, moved), moved);
    SAME(mmap(first, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
         first);
    *first = 2;
    CHECK(cuMemHostRegister(first, SIZE, 0));
    add_one(on_device(first));
    CHECK(cuMemHostUnregister(first));
    SAME(*first, 3);
    SAME(*moved, 1);
    CHECK(munmap(moved, SIZE));
}

static void a_buffer_that_grows_keeps_apart_from_its_neighbour(void)
{
    unsigned *first = map_words(), *second = first + WORDS / 2;
    *second = 2;
    CHECK(cuMemHostRegister(first, SIZE / 2, 0));
    CHECK(cuMemHostRegister(second, SIZE / 2, 0));
    unsigned *grown = mremap(first, SIZE / 2, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map_words());
    EXPECT(grown != MAP_FAILED, "it can't grow");
    SAME(grown[WORDS / 2]++, 0);
    CHECK(cuMemHostUnregister(first));
    CHECK(cuMemHostUnregister(second));
    SAME(*second, 2);
    SAME(grown[WORDS / 2], 1);
}

static void the_pages_are_kept_with_no_descriptor_free(void)
{
    unsigned *words = register_words(PAGE_WORDS, -1);
    struct rlimit limit;
    *words = 5;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit));
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max}));
    CHECK(cuMemHostUnregister(words));
    CHECK(setrlimit(RLIMIT_NOFILE, &limit));
    SAME(*words, 5);
    CHECK(munmap(words, PAGE_WORDS * sizeof *words));
}

static void a_pointer_outlives_its_pages(void)
{
    unsigned *words = map_words() + 1, *counter = zeroed_words(1);
    CHECK(cuMemHostRegister(words, SIZE / 2, 0));
    CHECK(munmap(words - 1, SIZE));
    on_device(words);
    add_one(counter);
    SAME(word_at(counter), 1);
}

static void writes_reach_a_kernel_in_every_page(void)
{
    unsigned *words = map_words() + 1;
    const size_t count = WORDS - 2, places[] = {0, PAGE_WORDS, WORDS / 2, count - 1};
    CHECK(cuMemHostRegister(words, count * sizeof *words, 0));
    unsigned *for_kernel = on_device(words);
    for (unsigned round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(places); i++) {
            words[places[i]] = 10 * round;
            add_one(for_kernel + places[i]);
            SAME(words[places[i]], 10 * round + 1);
        }
    }
    CHECK(cuMemHostUnregister(words));
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(a_kernel_uses_the_programs_own_address),
        CASE(neighbours_share_a_page),
        CASE(another_threads_writes_are_kept),
        CASE(a_child_does_not_write_to_its_parents_pages),
        CASE(the_pages_are_ordinary_afterwards),
        CASE(a_moved_buffer_keeps_apart_from_the_next_at_its_address),
        CASE(a_buffer_that_grows_keeps_apart_from_its_neighbour),
        CASE(the_pages_are_kept_with_no_descriptor_free),
        CASE(writes_reach_a_kernel_in_every_page),
        CASE(a_pointer_outlives_its_pages), /* last, since its addresses stay registered */
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
