/* Thrust and CUB against the CPU. */
#include <algorithm>
#include <cub/device/device_reduce.cuh>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <vector>

#include "tests/cuda/support/checks.h"

enum {
    COUNT = 20011 /* several tiles, and part of one */
};

static void expect_same(const thrust::device_vector<unsigned> &device,
                        const std::vector<unsigned> &expected, const char *what)
{
    std::vector<unsigned> found(COUNT);
    thrust::copy(device.begin(), device.end(), found.begin());
    EXPECT(found == expected, "%s gave other values than the CPU", what);
}

int main()
{
    uint32_t seed = 1;
    std::vector<unsigned> values(COUNT);
    for (unsigned &value : values)
        value = next_random(&seed);
    thrust::device_vector<unsigned> device(values.begin(), values.end()), sum(1);

    size_t size = 0;
    CHECK(cub::DeviceReduce::Sum(nullptr, size, device.data().get(), sum.data().get(), (int)COUNT));
    thrust::device_vector<char> scratch(size);
    CHECK(cub::DeviceReduce::Sum(scratch.data().get(), size, device.data().get(), sum.data().get(),
                                 (int)COUNT));
    EXPECT(sum[0] == std::accumulate(values.begin(), values.end(), 0U), "the sum is wrong");

    thrust::sort(device.begin(), device.end());
    std::sort(values.begin(), values.end());
    expect_same(device, values, "sort");

    thrust::inclusive_scan(device.begin(), device.end(), device.begin());
    std::partial_sum(values.begin(), values.end(), values.begin());
    expect_same(device, values, "scan");
    puts("PASSED");
    return EXIT_SUCCESS;
}
