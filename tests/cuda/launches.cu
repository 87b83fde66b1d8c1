/* Launches in every form: their arguments arrive whole, and a bad one fails at once. */
#include "tests/cuda/support/gpu.h"

enum {
    LARGE_WORDS = (32764 - 8) / 4 /* with a pointer, as much as a kernel can take */
};

struct large {
    unsigned words[LARGE_WORDS];
};

#ifdef __CUDACC__
extern "C" __global__ void count(unsigned *total, unsigned step)
{
    atomicAdd(total, step);
}

extern "C" __global__ void mixed(char a, double b, short c, double *sum, char d, float e)
{
    *sum = a + b + c + d + e;
}

extern "C" __global__ void take_first(unsigned *word, const __grid_constant__ struct large large)
{
    *word = large.words[0];
}

extern "C" __global__ void weigh(unsigned *sum, const __grid_constant__ struct large large)
{
    for (unsigned i = 0; i < LARGE_WORDS; i++)
        *sum += large.words[i] * (i + 1);
}

extern "C" __global__ void __launch_bounds__(64) narrow(void)
{
}

extern "C" __global__ void measure_shared(unsigned *bytes)
{
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(*bytes));
}

#else
#include "tests/cuda/support/cases.h"

static CUresult launch(CUfunction kernel, unsigned grid, unsigned block, unsigned shared,
                       void **arguments)
{
    return cuLaunchKernel(kernel, grid, 1, 1, block, 1, 1, shared, NULL, arguments, NULL);
}

static void mixed_alignment(void)
{
    double *sum = gpu_allocate(sizeof *sum), b = 0.25, found;
    char a = 1, d = 8;
    short c = 4096;
    float e = 0.5F;
    LAUNCH(mixed, one_thread(NULL), a, b, c, sum, d, e);
    gpu_download(&found, sum, sizeof found);
    EXPECT(found == 4105.75, "the sum is %g", found);
}

static void the_most_arguments_that_fit(void)
{
    static struct large large;
    unsigned *sum = zeroed_words(1), expected = 0, seed = 5;
    for (unsigned i = 0; i < LARGE_WORDS; i++) {
        large.words[i] = next_random(&seed);
        expected += large.words[i] * (i + 1);
    }
    LAUNCH(weigh, one_thread(NULL), sum, large);
    SAME(word_at(sum), expected);
}

static void arguments_are_taken_at_the_call(void)
{
    unsigned *total = zeroed_words(1);
    for (unsigned step = 1; step <= 100; step++)
        LAUNCH(count, one_thread(NULL), total, step);
    SAME(word_at(total), 5050);
}

static void an_extra_buffer(void)
{
    struct {
        unsigned *total, step;
    } buffer = {zeroed_words(1), 7};
    size_t size = sizeof buffer.total + sizeof buffer.step;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_BUFFER_POINTER, &buffer,
                     CU_LAUNCH_PARAM_END};
    void *each[] = {&buffer.total, &buffer.step};
    CUfunction kernel = kernel_named("count");
    CHECK(cuLaunchKernel(kernel, 2, 1, 1, 3, 1, 1, 0, NULL, NULL, extra));
    SAME(word_at(buffer.total), 42);
    FAILS(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, each, extra), CUDA_ERROR_INVALID_VALUE);
    FAILS(launch(kernel, 1, 1, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    /* A buffer may end before the parameters do. */
    CHECK(cuLaunchKernel(kernel_named("take_first"), 1, 1, 1, 1, 1, 1, 0, NULL, NULL, extra));
    SAME(word_at(buffer.total), 7);
}

static void with_attributes(void)
{
    unsigned *total = zeroed_words(1), step = 1;
    void *arguments[] = {&total, &step};
    CUlaunchAttribute attributes[] = {{.id = CU_LAUNCH_ATTRIBUTE_IGNORE},
                                      {.id = CU_LAUNCH_ATTRIBUTE_PRIORITY, .value.priority = -1}};
    CUlaunchConfig config = {2, 3, 4, 5, 1, 2, 0, new_stream(0), attributes, COUNT_OF(attributes)};
    CHECK(cuLaunchKernelEx(&config, kernel_named("count"), arguments, NULL));
    SAME(word_at(total), 240);

    /* This only fails if the attribute reaches the driver. */
    attributes[0] =
        (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    config.gridDimX = 1 << 20;
    FAILS(cuLaunchKernelEx(&config, kernel_named("count"), arguments, NULL),
          CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
}

static void cooperatively(void)
{
    unsigned *total = zeroed_words(1), step = 1;
    void *arguments[] = {&total, &step};
    CUfunction kernel = kernel_named("count");
    for (int i = 0; i < 3; i++)
        CHECK(cuLaunchCooperativeKernel(kernel, 2, 1, 1, 32, 1, 1, 0, NULL, arguments));
    FAILS(cuLaunchCooperativeKernel(kernel, 1 << 20, 1, 1, 32, 1, 1, 0, NULL, arguments),
          CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
    SAME(word_at(total), 192);
}

static void in_the_oldest_form(void)
{
    unsigned *total = zeroed_words(1);
    CUfunction kernel = kernel_named("count");
    CHECK(cuFuncSetBlockShape(kernel, 4, 2, 1));
    CHECK(cuParamSetv(kernel, 0, &total, sizeof total));
    CHECK(cuParamSeti(kernel, sizeof total, 3));
    CHECK(cuParamSetSize(kernel, sizeof total + sizeof(unsigned)));
    CHECK(cuLaunch(kernel));
    CHECK(cuLaunchGrid(kernel, 2, 5));
    CHECK(cuLaunchGridAsync(kernel, 1, 2, NULL));
    SAME(word_at(total), 24 * 13);
}

static void a_bad_shape_fails_the_launch_itself(void)
{
    CUfunction kernel = kernel_named("narrow");
    CHECK(launch(kernel, 1, 64, 0, NULL));
    FAILS(launch(kernel, 0, 1, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(launch(kernel, 1, 0, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(launch(kernel, 1, 1025, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(launch(kernel, 1, 1, 1 << 20, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuLaunchKernel(kernel, 1, 65536, 1, 1, 1, 1, 0, NULL, NULL, NULL),
          CUDA_ERROR_INVALID_VALUE);
    EXPECT(launch(kernel, 1, 65, 0, NULL) != CUDA_SUCCESS, "the kernel's own bound was passed");
}

static void the_shared_memory_limit_follows_its_attribute(void)
{
    const CUfunction_attribute limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    CUfunction kernel = kernel_named("measure_shared");
    unsigned *bytes = zeroed_words(1);
    void *arguments[] = {&bytes};
    int value;
    FAILS(launch(kernel, 1, 1, 60000, arguments), CUDA_ERROR_INVALID_VALUE);
    CHECK(cuFuncGetAttribute(&value, limit, kernel));
    SAME(value, 48 << 10);

    CHECK(cuFuncSetAttribute(kernel, limit, 60000));
    CHECK(cuFuncGetAttribute(&value, limit, kernel));
    SAME(value, 60000);
    CHECK(launch(kernel, 1, 1, 60000, arguments));
    SAME(word_at(bytes), 60000);

    CHECK(cuFuncSetAttribute(kernel, limit, 1000));
    FAILS(launch(kernel, 1, 1, 1004, arguments), CUDA_ERROR_INVALID_VALUE);
}

static size_t kilobyte_per_warp(int block)
{
    return (size_t)(block + 31) / 32 * 1024;
}

static size_t no_shared_memory(int block)
{
    (void)block;
    return 0;
}

static void occupancy_asks_the_program(void)
{
    CUfunction kernel = kernel_named("measure_shared");
    CHECK(cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 48 << 10));
    int grid, block, plain_grid, plain_block, blocks, units;
    CHECK(cuOccupancyMaxPotentialBlockSize(&plain_grid, &plain_block, kernel, NULL, 0, 500));
    CHECK(cuOccupancyMaxPotentialBlockSize(&grid, &block, kernel, no_shared_memory, 0, 500));
    SAME(grid, plain_grid);
    SAME(block, plain_block);

    CHECK(cuOccupancyMaxPotentialBlockSize(&grid, &block, kernel, kilobyte_per_warp, 0, 0));
    CHECK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, block,
                                                      kilobyte_per_warp(block)));
    CHECK(cuDeviceGetAttribute(&units, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu.device));
    EXPECT(blocks > 0, "no block of %d fits", block);
    SAME(grid, blocks * units);
}

static void the_oldest_form_takes_floats_and_shared_memory(void)
{
    double *sum = gpu_allocate(sizeof *sum), found;
    const char zeros[40] = {0};
    CUfunction kernel = kernel_named("mixed");
    CHECK(cuFuncSetBlockShape(kernel, 1, 1, 1));
    CHECK(cuParamSetv(kernel, 0, (void *)zeros, sizeof zeros));
    CHECK(cuParamSetv(kernel, 24, &sum, sizeof sum));
    CHECK(cuParamSetf(kernel, 36, 2.5F));
    CHECK(cuParamSetSize(kernel, sizeof zeros));
    CHECK(cuLaunch(kernel));
    gpu_download(&found, sum, sizeof found);
    EXPECT(found == 2.5, "the sum is %g", found);

    unsigned *bytes = gpu_allocate_pinned(sizeof *bytes);
    kernel = kernel_named("measure_shared");
    CHECK(cuFuncSetBlockShape(kernel, 1, 1, 1));
    CHECK(cuFuncSetSharedSize(kernel, 512));
    CHECK(cuParamSetv(kernel, 0, &bytes, sizeof bytes));
    CHECK(cuParamSetSize(kernel, sizeof bytes));
    CHECK(cuLaunch(kernel));
    gpu_synchronize();
    SAME(*bytes, 512);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(mixed_alignment),
        CASE(the_most_arguments_that_fit),
        CASE(arguments_are_taken_at_the_call),
        CASE(an_extra_buffer),
        CASE(with_attributes),
        CASE(cooperatively),
        CASE(in_the_oldest_form),
        CASE(a_bad_shape_fails_the_launch_itself),
        CASE(the_shared_memory_limit_follows_its_attribute),
        CASE(occupancy_asks_the_program),
        CASE(the_oldest_form_takes_floats_and_shared_memory),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
