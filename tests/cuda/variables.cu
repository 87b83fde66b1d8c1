/* Reads and writes __constant__ and __device__ variables, from both sides and across launches. */
#include "tests/cuda/support/gpu.h"

enum {
    COUNT = 300,
    TERMS = 4,
    FIRST_CALLS = 1000,
    BIAS = -17
};

#ifdef __CUDACC__
__constant__ int coefficients[TERMS];
__constant__ int bias = BIAS;
__device__ int totals[COUNT];
__device__ unsigned calls = FIRST_CALLS;

__device__ __noinline__ int polynomial(int x)
{
    int value = 0;
    for (int i = 0; i < TERMS; i++)
        value = value * x + coefficients[i];
    return value;
}

extern "C" __global__ void accumulate(int count)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count)
        return;
    totals[i] += polynomial(i) + bias;
    atomicAdd(&calls, 1);
}
#endif

static const int ROUNDS[2][TERMS] = {{2, -3, 5, 7}, {-1, 40, 0, 9}};

static int expected_total(int x)
{
    int total = 0;
    for (int round = 0; round < 2; round++) {
        const int *c = ROUNDS[round];
        total += c[0] * x * x * x + c[1] * x * x + c[2] * x + c[3] + BIAS;
    }
    return total;
}

int main(void)
{
    gpu_start();
    unsigned counted = 0;
    DOWNLOAD_VARIABLE(&counted, calls, sizeof counted);
    EXPECT(counted == FIRST_CALLS, "the variable starts as %u", counted);

    /* Nothing waits between the rounds: the second upload must come after the first launch. */
    int count = COUNT, found[COUNT], terms[TERMS];
    struct shape shape = covering(COUNT, 64, NULL);
    for (int round = 0; round < 2; round++) {
        UPLOAD_VARIABLE(coefficients, ROUNDS[round], sizeof ROUNDS[round]);
        LAUNCH(accumulate, shape, count);
    }
    DOWNLOAD_VARIABLE(found, totals, sizeof found);
    DOWNLOAD_VARIABLE(&counted, calls, sizeof counted);
    DOWNLOAD_VARIABLE(terms, coefficients, sizeof terms);

    for (int i = 0; i < COUNT; i++)
        EXPECT(found[i] == expected_total(i), "total %d is %d, not %d", i, found[i],
               expected_total(i));
    EXPECT(counted == FIRST_CALLS + 2 * COUNT, "the counter is at %u", counted);
    EXPECT(memcmp(terms, ROUNDS[1], sizeof terms) == 0, "the constants came back changed");
    return gpu_passed();
}
