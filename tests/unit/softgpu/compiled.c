/* The kernels of kernels.cu, both optimized and as built for debugging. */
#include <math.h>
#include <unistd.h>

#include "tests/unit/softgpu/support.h"

#define TEST_BOTH_BUILDS(name)                                                                     \
    static void name##_test(void);                                                                 \
    Test(compiled, name##_optimized)                                                               \
    {                                                                                              \
        load(SOFT_IMAGES "optimized.fatbin", #name);                                               \
        name##_test();                                                                             \
    }                                                                                              \
    Test(compiled, name##_debug)                                                                   \
    {                                                                                              \
        load(SOFT_IMAGES "debug.ptx", #name);                                                      \
        name##_test();                                                                             \
    }                                                                                              \
    static void name##_test(void)

TestSuite(compiled, .timeout = 120);

static CUfunction kernel;
static int *data;

static void load(const char *image, const char *name)
{
    CUmodule module;
    start("async");
    OK(cuModuleLoad(&module, image));
    OK(cuModuleGetFunction(&kernel, module, name));
    data = pinned(1 << 16);
}

static void run(unsigned blocks, unsigned threads, unsigned shared)
{
    OK(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, shared, NULL, (void *[]){&data}, NULL));
    OK(cuCtxSynchronize());
}

static void expect_at(int index, int expected)
{
    if (data[index] != expected)
        cr_assert_fail("element %d is %d, not %d", index, data[index], expected);
}

TEST_BOTH_BUILDS(multiply)
{
    enum {
        N = 48
    };
    float *a = (float *)(data + 1), *b = a + N * N, *c = b + N * N;
    uint64_t seed = 1;
    data[0] = N;
    for (int i = 0; i < 2 * N * N; i++)
        a[i] = (float)(next_random(&seed) % 64) - 32;
    run(N * N / 256, 256, 0);
    int wrong = 0;
    for (int i = 0; i < N * N; i++) {
        float sum = 0;
        for (int k = 0; k < N; k++)
            sum += a[i / N * N + k] * b[k * N + i % N];
        wrong += c[i] != sum;
    }
    cr_expect_eq(wrong, 0);
}

TEST_BOTH_BUILDS(collatz)
{
    run(1, 40, 0);
    for (int t = 0; t < 40; t++) {
        int steps = 0;
        for (int n = t + 1; n != 1; steps++)
            n = n % 2 ? 3 * n + 1 : n / 2;
        expect_at(2 * t, steps);
        expect_at(2 * t + 1, t < 32 ? -1 : 0xff);
    }
}

TEST_BOTH_BUILDS(locked_count)
{
    run(3, 70, 0);
    expect_at(1, 210);
}

TEST_BOTH_BUILDS(relay)
{
    run(3, 33, 0);
    expect_at(0, 99);
}

TEST_BOTH_BUILDS(calls)
{
    static const int FIBONACCI[] = {0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144};
    run(1, 40, 0);
    for (int t = 0; t < 40; t++) {
        expect_at(3 * t, t % 2 ? (t % 13) * (t % 13) : FIBONACCI[t % 13]);
        expect_at(3 * t + 1, t + 100);
        expect_at(3 * t + 2, 1);
    }
}

TEST_BOTH_BUILDS(spaces)
{
    static const int EXPECTED[] = {1018, 1029, 2203, 8, 4, 3, 1018, 1029};
    run(1, 8, 8 * sizeof(int));
    for (int t = 0; t < 8; t++)
        expect_at(t, EXPECTED[t]);
}

TEST_BOTH_BUILDS(block_votes)
{
    run(2, 128, 0);
    for (int t = 0; t < 128; t++)
        expect_at(t, t < 80 ? 27101 : 0);
}

TEST_BOTH_BUILDS(parted_shuffle)
{
    run(1, 32, 0);
    for (int t = 0; t < 32; t++)
        expect_at(t, t < 16 ? (t + 16) * (t + 16) : 16 - t);
}

TEST_BOTH_BUILDS(grid_rotate)
{
    enum {
        THREADS = 256
    };
    int each, multiprocessors;
    OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, THREADS, 0));
    OK(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
    int blocks = each * multiprocessors;
    void *params[] = {&data};
    GIVES(cuLaunchCooperativeKernel(kernel, blocks + 1, 1, 1, THREADS, 1, 1, 0, NULL, params),
          CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    OK(cuLaunchCooperativeKernel(kernel, blocks, 1, 1, THREADS, 1, 1, 0, NULL, params));
    OK(cuCtxSynchronize());
    cr_assert_gt(blocks, 3);
    for (int t = 0; t < blocks * THREADS; t++)
        expect_at(t, (t + 3 * THREADS) % (blocks * THREADS));
}

TEST_BOTH_BUILDS(mathematics)
{
    run(1, 32, 0);
    const double *results = (const double *)data;
    for (int t = 0; t < 32; t++) {
        double x = 0.375 + 1.75 * t;
        double expected[] = {sin(x * 1e6),          log(x),         pow(x, 2.5),
                             atan2(x, 3),           expf((float)x), cosf((float)(x * 1e6)),
                             erff((float)(x / 30)), 0.5 * t + 3};
        for (int i = 0; i < 8; i++)
            cr_expect_leq(fabs(results[8 * t + i] / expected[i] - 1), i < 4 ? 1e-14 : 1e-6,
                          "function %d of %g", i, x);
    }
}

TEST_BOTH_BUILDS(coordinates)
{
    OK(cuLaunchKernel(kernel, 2, 3, 2, 5, 3, 4, 0, NULL, (void *[]){&data}, NULL));
    OK(cuCtxSynchronize());
    for (int rank = 0; rank < 12 * 60; rank++) {
        int block = rank / 60, thread = rank % 60;
        expect_at(2 * rank, block / 6 * 100000 + block / 2 % 3 * 10000 + block % 2 * 1000 +
                                thread / 15 * 100 + thread / 5 % 3 * 10 + thread % 5);
        expect_at(2 * rank + 1, thread % 32);
    }
}

TEST_BOTH_BUILDS(greet)
{
    capture(STDOUT_FILENO);
    OK(cuLaunchKernel(kernel, 1, 1, 1, 2, 1, 1, 0, NULL, (void *[]){&data}, NULL));
    while (cuStreamQuery(NULL) == CUDA_ERROR_NOT_READY)
        continue;
    cr_expect_eq(lseek(STDOUT_FILENO, 0, SEEK_END), 0, "printed before any synchronize");
    OK(cuStreamSynchronize(NULL));
    expect_written(STDOUT_FILENO, "0: -5000000000 1.50 ab  |0x00ff x 100% -1   7 %y\n"
                                  "1: -5000000000 1.50 ab  |0x00ff x 100% -1   7 %y\n");
    expect_at(0, 9);
}

TEST_BOTH_BUILDS(insist)
{
    capture_log();
    data[0] = 4;
    run(1, 4, 0);
    OK(cuLaunchKernel(kernel, 1, 1, 1, 6, 1, 1, 0, NULL, (void *[]){&data}, NULL));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ASSERT);
    GIVES(cuStreamQuery(NULL), CUDA_ERROR_ASSERT);
    expect_logged(
        ": void insist(int *): block: [0,0,0], thread: [4,0,0] Assertion `t < data[0]` failed.\n");
    expect_logged("thread: [5,0,0] Assertion");
}

TEST_BOTH_BUILDS(borrow)
{
    OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 1024));
    for (int round = 0; round < 2; round++) {
        data[0] = 0;
        run(1, 8, 0);
        expect_at(0, 4);
    }
    GIVES(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 2048), CUDA_ERROR_INVALID_VALUE);
    data[1] = 64; /* one past the block */
    OK(launch_one(kernel, NULL, data, 0));
    GIVES(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

Test(compiled, barriers_and_pipelines_stage_their_copies)
{
    load(SOFT_IMAGES "recent.ptx", "stage");
    for (int i = 0; i < 128; i++)
        data[i] = 3 * i;
    run(1, 128, 0);
    for (int i = 0; i < 128; i++) {
        expect_at(128 + i, 3 * (127 - i));
        expect_at(256 + i, 3 * i);
    }
}

Test(compiled, tiles_of_two_warps_reduce)
{
    load(SOFT_IMAGES "recent.ptx", "sum_wide_tiles");
    run(1, 128, 0);
    for (int i = 0; i < 128; i++)
        expect_at(i, 63 * 32 + i / 64 * 64 * 64);
}
