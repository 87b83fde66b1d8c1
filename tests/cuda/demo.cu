/* What `./dev demo` runs: an ordinary CUDA program that knows nothing of vgpu. It lets heat spread
 * along a rod, one launch for each step, and checks the outcome against the CPU. */
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

constexpr int CELLS = 1024, BLOCK = 256, STEPS = 1000;

__host__ __device__ float warmed(const float *rod, int i)
{
    if (i == 0 || i == CELLS - 1)
        return rod[i];
    return rod[i] + 0.25F * (rod[i - 1] - 2 * rod[i] + rod[i + 1]);
}

__global__ void step(const float *before, float *after)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    after[i] = warmed(before, i);
}

static void check(cudaError_t result)
{
    if (result != cudaSuccess) {
        fprintf(stderr, "CUDA failed: %s\n", cudaGetErrorString(result));
        exit(EXIT_FAILURE);
    }
}

static std::vector<float> on_gpu(std::vector<float> rod)
{
    const size_t bytes = CELLS * sizeof(float);
    float *before, *after;
    check(cudaMalloc(&before, bytes));
    check(cudaMalloc(&after, bytes));
    check(cudaMemcpy(before, rod.data(), bytes, cudaMemcpyHostToDevice));
    for (int i = 0; i < STEPS; i++) {
        step<<<CELLS / BLOCK, BLOCK>>>(before, after);
        std::swap(before, after);
    }
    check(cudaGetLastError());
    check(cudaMemcpy(rod.data(), before, bytes, cudaMemcpyDeviceToHost));
    check(cudaFree(before));
    check(cudaFree(after));
    return rod;
}

static std::vector<float> on_cpu(std::vector<float> rod)
{
    std::vector<float> after(CELLS);
    for (int i = 0; i < STEPS; i++) {
        for (int cell = 0; cell < CELLS; cell++)
            after[cell] = warmed(rod.data(), cell);
        rod.swap(after);
    }
    return rod;
}

int main()
{
    cudaDeviceProp device;
    check(cudaGetDeviceProperties(&device, 0));
    printf("Device       %s\n", device.name);

    std::vector<float> rod(CELLS);
    for (int cell = 0; cell < CELLS; cell++)
        rod[cell] = cell / 64 % 2 ? 100 : 0;
    std::vector<float> found = on_gpu(rod), expected = on_cpu(rod);
    for (int cell = 0; cell < CELLS; cell++) {
        if (!(std::fabs(found[cell] - expected[cell]) < 1e-3F)) {
            printf("Result       WRONG: cell %d is %f, not %f\n", cell, found[cell],
                   expected[cell]);
            return EXIT_FAILURE;
        }
    }
    printf("Result       correct: after %d launches, all %d cells match the CPU's\n", STEPS, CELLS);
    return EXIT_SUCCESS;
}
