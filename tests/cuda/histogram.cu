/* Counts bytes with atomics on shared and global memory, under heavy contention. */
#include "tests/cuda/support/gpu.h"

enum {
    COUNT = 100003,
    BINS = 256
};

struct tally {
    unsigned bins[BINS];
    unsigned long long sum;
    unsigned largest;
};

#ifdef __CUDACC__
extern "C" __global__ void count_bytes(const unsigned char *bytes, unsigned count,
                                       struct tally *tally)
{
    __shared__ unsigned bins[BINS];
    for (unsigned bin = threadIdx.x; bin < BINS; bin += blockDim.x)
        bins[bin] = 0;
    __syncthreads();
    unsigned stride = gridDim.x * blockDim.x;
    for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride)
        atomicAdd(&bins[bytes[i]], 1);
    __syncthreads();
    for (unsigned bin = threadIdx.x; bin < BINS; bin += blockDim.x) {
        if (bins[bin] == 0)
            continue;
        atomicAdd(&tally->bins[bin], bins[bin]);
        atomicAdd(&tally->sum, (unsigned long long)bin * bins[bin]);
        atomicMax(&tally->largest, bin);
    }
}
#endif

static unsigned char bytes[COUNT];
static struct tally expected, found;

int main(void)
{
    gpu_start();
    uint32_t seed = 4;
    for (int i = 0; i < COUNT; i++) {
        bytes[i] = (unsigned char)(i % 2 ? 7 : next_random(&seed) % 241);
        expected.bins[bytes[i]]++;
        expected.sum += bytes[i];
        if (bytes[i] > expected.largest)
            expected.largest = bytes[i];
    }
    unsigned char *device_bytes = (unsigned char *)gpu_copy_of(bytes, sizeof bytes);
    struct tally *tally = (struct tally *)gpu_allocate(sizeof *tally);
    gpu_fill(tally, 0, sizeof *tally);

    unsigned count = COUNT;
    struct shape shape = {24, 1, 96, 1, 0, NULL};
    LAUNCH(count_bytes, shape, device_bytes, count, tally);
    gpu_download(&found, tally, sizeof found);

    for (int bin = 0; bin < BINS; bin++)
        EXPECT(found.bins[bin] == expected.bins[bin], "bin %d holds %u, not %u", bin,
               found.bins[bin], expected.bins[bin]);
    EXPECT(found.sum == expected.sum, "the sum is %llu, not %llu", found.sum, expected.sum);
    EXPECT(found.largest == expected.largest, "the largest is %u", found.largest);
    gpu_free(device_bytes);
    gpu_free(tally);
    return gpu_passed();
}
