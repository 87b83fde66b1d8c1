/* Host memory through which the CPU and running work signal to each other. */
#ifndef VGPU_TESTS_CUDA_FLAGS_H
#define VGPU_TESTS_CUDA_FLAGS_H

#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "tests/cuda/support/cases.h"

enum {
    PAGE_WORDS = 1024,
    LARGE_WORDS = 17 << 10,
    PATIENCE_SECONDS = 20,
};

static inline unsigned *pinned_words(size_t count)
{
    unsigned *words = gpu_allocate_pinned(count * sizeof *words);
    memset(words, 0, count * sizeof *words);
    return words;
}

static inline unsigned *managed_words(size_t count)
{
    CUdeviceptr words;
    CHECK(cuMemAllocManaged(&words, count * sizeof(unsigned), CU_MEM_ATTACH_GLOBAL));
    return memset((void *)words, 0, count * sizeof(unsigned));
}

static inline unsigned *register_words(size_t count, int file)
{
    size_t size = count * sizeof(unsigned);
    unsigned *words = mmap(NULL, size, PROT_READ | PROT_WRITE,
                           file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
    CHECK(cuMemHostRegister(words, size, CU_MEMHOSTREGISTER_DEVICEMAP));
    return words;
}

static inline unsigned *on_device(unsigned *words)
{
    CUdeviceptr address;
    CHECK(cuMemHostGetDevicePointer(&address, words, 0));
    return (unsigned *)address;
}

/* The other side's writes have no order that a race detector could see. */
__attribute__((no_sanitize("thread"))) static inline unsigned peek(const volatile unsigned *word)
{
    return *word;
}

__attribute__((no_sanitize("thread"))) static inline void poke(volatile unsigned *word,
                                                               unsigned value)
{
    *word = value;
}

static inline void await_word(const unsigned *word, unsigned value)
{
    for (time_t began = time(NULL); peek(word) != value; usleep(20))
        EXPECT(time(NULL) - began < PATIENCE_SECONDS, "a word is %u, not %u", peek(word), value);
}

#endif
