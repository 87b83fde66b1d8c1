/* Sums a vector in passes, through dynamic shared memory, barriers and warp shuffles. */
#include "tests/cuda/support/gpu.h"

#ifdef __CUDACC__
extern "C" __global__ void sum_blocks(const long long *values, long long *sums, unsigned count)
{
    extern __shared__ long long partial[];
    unsigned thread = threadIdx.x, i = blockIdx.x * blockDim.x + thread;
    partial[thread] = i < count ? values[i] : 0;
    __syncthreads();
    for (unsigned half = blockDim.x / 2; half >= warpSize; half /= 2) {
        if (thread < half)
            partial[thread] += partial[thread + half];
        __syncthreads();
    }
    if (thread >= warpSize)
        return;
    long long sum = partial[thread];
    for (unsigned step = warpSize / 2; step > 0; step /= 2)
        sum += __shfl_down_sync(0xffffffff, sum, step);
    if (thread == 0)
        sums[blockIdx.x] = sum;
}
#endif

enum {
    COUNT = 70003,
    BLOCK = 256
};

static long long values[COUNT];

int main(void)
{
    gpu_start();
    uint32_t seed = 2;
    long long expected = 0, total = 0;
    for (int i = 0; i < COUNT; i++) {
        values[i] = ((long long)next_random(&seed) - 5000000) * 1000003;
        expected += values[i];
    }
    long long *from = (long long *)gpu_copy_of(values, sizeof values);
    long long *to = (long long *)gpu_allocate(sizeof values);

    for (unsigned count = COUNT; count > 1;) {
        struct shape shape = covering(count, BLOCK, NULL);
        shape.shared_bytes = BLOCK * sizeof *from;
        LAUNCH(sum_blocks, shape, from, to, count);
        count = shape.grid_x;
        long long *sums = to;
        to = from;
        from = sums;
    }
    gpu_download(&total, from, sizeof total);

    EXPECT(total == expected, "the sum is %lld, not %lld", total, expected);
    gpu_free(from);
    gpu_free(to);
    return gpu_passed();
}
