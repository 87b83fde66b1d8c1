/* Adds two vectors whose length is no multiple of the block's. */
#include "tests/cuda/support/gpu.h"

#ifdef __CUDACC__
extern "C" __global__ void add(const float *a, const float *b, float *sum, unsigned count)
{
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count)
        sum[i] = a[i] + b[i];
}
#endif

enum {
    COUNT = 50001
};

static float a[COUNT], b[COUNT], sum[COUNT + 1];

int main(void)
{
    gpu_start();
    uint32_t seed = 1;
    for (int i = 0; i < COUNT; i++) {
        a[i] = (float)next_random(&seed) / 1000.0F;
        b[i] = (float)next_random(&seed) / -7000.0F;
    }
    float *device_a = (float *)gpu_copy_of(a, sizeof a);
    float *device_b = (float *)gpu_copy_of(b, sizeof b);
    float *device_sum = (float *)gpu_allocate(sizeof sum);
    gpu_fill(device_sum, 0, sizeof sum);

    unsigned count = COUNT;
    struct shape shape = covering(count, 256, NULL);
    LAUNCH(add, shape, device_a, device_b, device_sum, count);
    gpu_download(sum, device_sum, sizeof sum);

    for (int i = 0; i < COUNT; i++)
        EXPECT(sum[i] == a[i] + b[i], "sum %d is %a, not %a", i, sum[i], a[i] + b[i]);
    EXPECT(sum[COUNT] == 0, "a spare thread wrote past the end");
    gpu_free(device_a);
    gpu_free(device_b);
    gpu_free(device_sum);
    return gpu_passed();
}
