// Kernels for the tests of compiled code. Each takes the address of an array of ints.
#include <cassert>
#include <cooperative_groups.h>
#include <cstdio>
#include <cuda_fp16.h>

#define KERNEL(name) extern "C" __global__ void name(int *data)

constexpr int TILE = 16;

// data holds n, then the matrices a, b and c as floats.
KERNEL(multiply)
{
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int n = data[0], x = threadIdx.x % TILE, y = threadIdx.x / TILE;
    float *a = reinterpret_cast<float *>(data + 1), *b = a + n * n, *c = b + n * n;
    int row = blockIdx.x / (n / TILE) * TILE + y, column = blockIdx.x % (n / TILE) * TILE + x;
    float sum = 0;
    for (int at = 0; at < n; at += TILE) {
        left[y][x] = a[row * n + at + x];
        right[y][x] = b[(at + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++)
            sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

KERNEL(collatz)
{
    int steps = 0;
    for (unsigned n = threadIdx.x + 1; n != 1; steps++)
        n = n % 2 ? 3 * n + 1 : n / 2;
    data[2 * threadIdx.x] = steps;
    data[2 * threadIdx.x + 1] = __activemask();
}

// data[0] is the lock, and data[1] a count that only the lock protects.
KERNEL(locked_count)
{
    while (atomicCAS(data, 0, 1) != 0) {
    }
    volatile int *count = data + 1;
    *count = *count + 1;
    __threadfence();
    atomicExch(data, 0);
}

// Each thread waits for the one after it, so the last block must run before the first can end.
KERNEL(relay)
{
    volatile int *baton = data;
    int place = gridDim.x * blockDim.x - 1 - (blockIdx.x * blockDim.x + threadIdx.x);
    while (*baton != place) {
    }
    *baton = place + 1;
}

struct Record {
    char tag;
    double weight;
    short digits[5];
};

__device__ __noinline__ int fibonacci(int n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

__device__ __noinline__ int square(int n)
{
    return n * n;
}

__device__ __noinline__ Record mark(Record record, int index, int *calls)
{
    record.digits[index] = static_cast<short>(record.tag + record.weight);
    ++*calls;
    return record;
}

__device__ int (*operations[])(int) = {fibonacci, square};

KERNEL(calls)
{
    int t = threadIdx.x, calls = 0;
    Record record = mark({static_cast<char>(t), 100.0, {}}, t % 5, &calls);
    data[3 * t] = operations[t % 2](t % 13);
    data[3 * t + 1] = record.digits[t % 5] + record.digits[(t + 1) % 5];
    data[3 * t + 2] = calls;
}

struct __attribute__((packed)) Packed {
    char tag;
    int *pointer;
};

__device__ int primes[6] = {2, 3, 5, 7};
__device__ int *third_prime = &primes[2];
__device__ Packed packed = {1, &primes[1]};
__constant__ float halves[2] = {0.5f, 1.5f};
extern __shared__ int dynamic[];

// Reads each state space through one generic pointer.
KERNEL(spaces)
{
    __shared__ int fixed[8];
    int t = threadIdx.x, local[8];
    for (int i = 0; i < 8; i++)
        local[i] = 100 * t + i;
    fixed[t] = 10 + t;
    dynamic[t] = 20 + t;
    __syncthreads();
    int *places[] = {&fixed[7], &dynamic[6], &local[t], third_prime, packed.pointer, &primes[5]};
    int *place = places[t % 6];
    data[t] = *place + 1000 * __isShared(place) + 2000 * __isLocal(place) + 2 * halves[t % 2];
}

KERNEL(block_votes)
{
    int t = threadIdx.x;
    if (t >= 80)
        return;
    int count = __syncthreads_count(t % 3 == 0);
    int all = __syncthreads_and(t < 80), not_all = __syncthreads_and(t != 70);
    int any = __syncthreads_or(t == 70);
    data[t] = count * 1000 + 100 * !!all + 10 * !!not_all + !!any;
}

// The two halves of a warp reach the shuffle by different paths.
KERNEL(parted_shuffle)
{
    int t = threadIdx.x;
    if (t < 16)
        data[t] = __shfl_xor_sync(~0u, t, 16);
    else
        data[t] = -__shfl_xor_sync(~0u, square(t), 16);
}

KERNEL(grid_rotate)
{
    cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    int rank = grid.thread_rank(), size = grid.size();
    data[rank] = rank;
    for (int turn = 0; turn < 3; turn++) {
        grid.sync();
        int next = data[(rank + blockDim.x) % size];
        grid.sync();
        data[rank] = next;
    }
}

// CUDA's math library is long stretches of ordinary PTX.
KERNEL(mathematics)
{
    double *results = reinterpret_cast<double *>(data) + 8 * threadIdx.x;
    double x = 0.375 + 1.75 * threadIdx.x;
    results[0] = sin(x * 1e6);
    results[1] = log(x);
    results[2] = pow(x, 2.5);
    results[3] = atan2(x, 3.0);
    results[4] = expf(x);
    results[5] = cosf(static_cast<float>(x * 1e6));
    results[6] = erff(x / 30);
    results[7] =
        __half2float(__hfma(__int2half_rn(threadIdx.x), __float2half(0.5f), __int2half_rn(3)));
}

// Each thread stores its six coordinates as decimal digits, in the order of their ranks.
KERNEL(coordinates)
{
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    int rank = block * blockDim.x * blockDim.y * blockDim.z + thread;
    data[2 * rank] = blockIdx.z * 100000 + blockIdx.y * 10000 + blockIdx.x * 1000 +
                     threadIdx.z * 100 + threadIdx.y * 10 + threadIdx.x;
    asm("mov.u32 %0, %%laneid;" : "=r"(data[2 * rank + 1]));
}

KERNEL(greet)
{
    char word[] = "abc";
    const char *volatile format = "%u: %lld %.2f %-4.2s|%#06x %c 100%% %hd %*d %y\n";
    data[0] = printf(format, threadIdx.x, -5000000000LL, 1.5F, word, 255, 'x', 65535, 3, 7);
}

KERNEL(insist)
{
    int t = threadIdx.x;
    assert(t < data[0]);
}

// Counts the threads that get 256 bytes at once. Each writes its block at index data[1].
KERNEL(borrow)
{
    volatile int *block = static_cast<int *>(malloc(256));
    __syncthreads();
    if (block) {
        block[data[1]] = 1;
        atomicAdd(data, block[data[1]]);
    }
    free(const_cast<int *>(block));
}
