/* For driver API programs that are a list of cases. With no arguments all of them run; else those
 * that are named. A failure ends the program, so for a runner that wants to go on, CASES_AFTER
 * leaves out the cases up to the one that it names, and marks the start of each in the output. With
 * CASES_CROWDED, they run in a process that already has many small registered buffers. */
#ifndef VGPU_TESTS_CUDA_CASES_H
#define VGPU_TESTS_CUDA_CASES_H

#include <pthread.h>

#include "tests/cuda/support/gpu.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define FAILS(call, expected)                                                                      \
    do {                                                                                           \
        int result_ = (int)(call);                                                                 \
        EXPECT(result_ == (expected), "%s returned %d, not %s", #call, result_, #expected);        \
    } while (0)

#define SAME(found, expected)                                                                      \
    do {                                                                                           \
        long long found_ = (long long)(found), expected_ = (long long)(expected);                  \
        EXPECT(found_ == expected_, "%s is %lld, not %lld", #found, found_, expected_);            \
    } while (0)

#define CASE(function)                                                                             \
    {                                                                                              \
#function, function                                                                        \
    }

/* Leaves a case, saying so, unless the device has these bits of the attribute. */
#define NEEDS(attribute, bits)                                                                     \
    do {                                                                                           \
        if (!(device_attribute(CU_DEVICE_ATTRIBUTE_##attribute) & (bits))) {                       \
            printf("SKIPPED: the device lacks %s\n", #attribute);                                  \
            return;                                                                                \
        }                                                                                          \
    } while (0)

/* The same unless the driver has that version of CUDA. */
#define NEEDS_DRIVER(wanted)                                                                       \
    do {                                                                                           \
        int version_;                                                                              \
        CHECK(cuDriverGetVersion(&version_));                                                      \
        if (version_ < (wanted)) {                                                                 \
            printf("SKIPPED: the driver is older than %d\n", wanted);                              \
            return;                                                                                \
        }                                                                                          \
    } while (0)

/* The same where streams may not hold each other up. */
#define NEEDS_SEPARATE_QUEUES()                                                                    \
    do {                                                                                           \
        const char *queues_ = getenv("CUDA_DEVICE_MAX_CONNECTIONS");                               \
        if (queues_ && strtol(queues_, NULL, 10) < 8) {                                            \
            puts("SKIPPED: streams share hardware queues");                                        \
            return;                                                                                \
        }                                                                                          \
    } while (0)

struct test_case {
    const char *name;
    void (*run)(void);
};

static inline int device_attribute(CUdevice_attribute attribute)
{
    int value;
    CHECK(cuDeviceGetAttribute(&value, attribute, gpu.device));
    return value;
}

static inline struct shape one_thread(gpu_stream stream)
{
    return covering(1, 1, stream);
}

static inline CUfunction kernel_named(const char *name)
{
    CUfunction kernel;
    CHECK(cuModuleGetFunction(&kernel, gpu.module, name));
    return kernel;
}

static inline CUstream new_stream(unsigned flags)
{
    CUstream stream;
    CHECK(cuStreamCreate(&stream, flags));
    return stream;
}

static inline CUevent new_event(void)
{
    CUevent event;
    CHECK(cuEventCreate(&event, CU_EVENT_DEFAULT));
    return event;
}

static inline unsigned *zeroed_words(size_t count)
{
    unsigned *words = gpu_allocate(count * sizeof *words);
    gpu_fill(words, 0, count * sizeof *words);
    gpu_synchronize();
    return words;
}

static inline unsigned word_at(const unsigned *on_device)
{
    unsigned word;
    gpu_download(&word, on_device, sizeof word);
    return word;
}

static inline pthread_t start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, run, argument));
    return thread;
}

static inline void on_another_thread(void *(*run)(void *), void *argument)
{
    CHECK(pthread_join(start_thread(run, argument), NULL));
}

static inline void crowd_with_buffers(void)
{
    static _Alignas(4096) unsigned char buffers[16][64 << 10];
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        CHECK(cuMemHostRegister(buffers[i], sizeof buffers[i], 0));
}

static inline int run_cases(const struct test_case *cases, size_t count, int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    gpu_start();
    if (getenv("CASES_CROWDED"))
        crowd_with_buffers();
    int named = 0;
    const char *after = getenv("CASES_AFTER");
    bool is_behind = after && *after;
    for (size_t i = 0; i < count; i++) {
        bool wanted = argc == 1;
        for (int a = 1; a < argc; a++)
            wanted |= strcmp(argv[a], cases[i].name) == 0;
        named += wanted;
        if (is_behind || !wanted) {
            is_behind = is_behind && strcmp(after, cases[i].name) != 0;
            continue;
        }
        printf("%s%s\n", after ? "CASE " : "", cases[i].name);
        cases[i].run();
        gpu_synchronize();
    }
    EXPECT(named >= argc - 1, "one of those cases does not exist");
    return gpu_passed();
}

#endif
