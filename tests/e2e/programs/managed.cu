/* Managed memory that the CPU and kernels take turns at, in each way that the worker can reach it.
 */
#ifdef __CUDACC__
__managed__ unsigned char one_byte, three_bytes[3];
__managed__ unsigned one_word;
__managed__ unsigned long long wide_word;

extern "C" __global__ void bump_variables(unsigned amount)
{
    one_byte += amount;
    three_bytes[1] += amount;
    one_word += amount;
    wide_word += amount;
}

extern "C" __global__ void bump(unsigned char *bytes, unsigned count, unsigned stride)
{
    for (unsigned i = 0; i < count; i++)
        bytes[i * stride]++;
}
#else
#include "tests/cuda/support/cases.h"

enum {
    BLOCK = 64 << 10,
    LARGE = 9 * BLOCK + 5,
    SMALL_COUNT = 300,
};

static unsigned char *allocate(size_t size)
{
    CUdeviceptr bytes;
    CHECK(cuMemAllocManaged(&bytes, size, CU_MEM_ATTACH_GLOBAL));
    return (unsigned char *)bytes;
}

static void bump(unsigned char *bytes, unsigned count, unsigned stride)
{
    LAUNCH(bump, one_thread(NULL), bytes, count, stride);
}

static void variables_of_every_width_keep_their_neighbours(void)
{
    unsigned char *byte = gpu_variable("one_byte", 1), *three = gpu_variable("three_bytes", 3);
    unsigned *word = gpu_variable("one_word", sizeof *word), amount = 1;
    uint64_t *wide = gpu_variable("wide_word", sizeof *wide);
    for (unsigned round = 1; round <= 3; round++) {
        *byte = three[0] = three[1] = (unsigned char)(10 * round);
        *word = round << 16;
        *wide = (uint64_t)round << 40;
        LAUNCH(bump_variables, one_thread(NULL), amount);
        gpu_synchronize();
        SAME(*byte, 10 * round + 1);
        SAME(three[0] << 16 | three[1] << 8 | three[2], 10 * round << 16 | (10 * round + 1) << 8);
        SAME(*word, (round << 16) + 1);
        SAME(*wide, ((uint64_t)round << 40) + 1);
    }
}

static void seeded_writes_meet_in_a_large_array(void)
{
    unsigned char *bytes = allocate(LARGE), *model = calloc(1, LARGE);
    uint32_t seed = 1;
    for (int round = 0; round < 12; round++) {
        size_t size = next_random(&seed) % (round % 2 ? 9 : BLOCK),
               at = next_random(&seed) % (LARGE - size);
        for (size_t i = 0; i < size; i++)
            bytes[at + i] = model[at + i] = (unsigned char)(next_random(&seed) % 3);
        unsigned count = 1 + next_random(&seed) % 5, stride = 1 + next_random(&seed) % BLOCK;
        size_t first = round ? next_random(&seed) % (4 * BLOCK) : LARGE - 1 - (count - 1) * stride;
        bump(bytes + first, count, stride);
        for (size_t i = 0; i < count; i++)
            model[first + i * stride]++;
        gpu_synchronize();
        EXPECT(memcmp(bytes, model, LARGE) == 0, "round %d differs", round);
    }
    gpu_free(bytes);
    free(model);
}

static void many_small_allocations_are_told_apart(void)
{
    unsigned char *all[SMALL_COUNT];
    for (size_t i = 0; i < SMALL_COUNT; i++)
        *(all[i] = allocate(1 + i)) = (unsigned char)i;
    for (size_t i = 0; i < SMALL_COUNT; i += 7)
        bump(all[i], 1, 1);
    gpu_synchronize();
    for (size_t i = 0; i < SMALL_COUNT; i++) {
        SAME(*all[i], (unsigned char)(i + (i % 7 == 0)));
        gpu_free(all[i]);
    }
}

/* The test counts the bytes that this receives. */
static void an_array_is_changed_once(void)
{
    unsigned char *array = allocate(LARGE), *counter = allocate(1);
    CHECK(cuMemsetD8((CUdeviceptr)array, 1, LARGE));
    for (int step = 1; step <= 20; step++) {
        bump(counter, 1, 1);
        gpu_synchronize();
        SAME(*counter, step);
    }
    SAME(array[LARGE - 1], 1);
    gpu_free(array);
    gpu_free(counter);
}

int main(int argc, char **argv)
{
    static const struct test_case CASES[] = {
        CASE(variables_of_every_width_keep_their_neighbours),
        CASE(seeded_writes_meet_in_a_large_array),
        CASE(many_small_allocations_are_told_apart),
        CASE(an_array_is_changed_once),
    };
    return run_cases(CASES, COUNT_OF(CASES), argc, argv);
}
#endif
