/* outlines CUBIN: holds what a dry run reads from this file's machine code against its source. */
#include <cuda.h>

#include "tests/cuda/support/checks.h"

struct large {
    double values[600];
};

#ifdef __CUDACC__
__device__ int counter = 7;
__constant__ short table[3] = {1, 2, 3};

extern "C" __global__ void __launch_bounds__(96) mixed(char first, float4 second, int *out)
{
    __shared__ volatile int tile[50];
    tile[threadIdx.x] = first + (int)second.w;
    *out = tile[0] + table[first] + counter++;
}

extern "C" __global__ void wide(int *out, struct large input)
{
    *out = (int)input.values[*out];
}

struct __align__(64) aligned
{
    int values[32];
};

extern "C" __global__ void __cluster_dims__(2, 3, 1)
    clustered(const __grid_constant__ aligned input, const void **out)
{
    volatile int local[50];
    local[threadIdx.x] = 1;
    out[local[1]] = &input;
}

extern "C" __global__ void __launch_bounds__(128, 1, 4) bounded(void)
{
}

/* Too many values at once for the 64 registers that each of 1,024 threads could have. */
extern "C" __global__ void hungry(volatile int *words)
{
    int held[100];
#pragma unroll
    for (int i = 0; i < 100; i++)
        held[i] = words[i];
#pragma unroll
    for (int i = 0; i < 100; i++)
        words[i] = held[99 - i];
}
#else

static void expect_parameter(CUfunction function, size_t index, size_t offset, size_t size)
{
    size_t found[2];
    CHECK(cuFuncGetParamInfo(function, index, &found[0], &found[1]));
    EXPECT(found[0] == offset && found[1] == size, "parameter %zu has %zu bytes at %zu", index,
           found[1], found[0]);
}

static CUdeviceptr expect_variable(CUmodule module, const char *name, const void *bytes,
                                   size_t size)
{
    CUdeviceptr address;
    size_t found;
    char held[8];
    CHECK(cuModuleGetGlobal(&address, &found, module, name));
    CHECK(cuMemcpyDtoH(held, address, size));
    EXPECT(found == size && memcmp(held, bytes, size) == 0, "%s is not as it was declared", name);
    return address;
}

static int attribute(CUfunction function, CUfunction_attribute which)
{
    int value;
    CHECK(cuFuncGetAttribute(&value, which, function));
    return value;
}

static void check_clusters(CUmodule module)
{
    CUfunction clustered, bounded;
    CHECK(cuModuleGetFunction(&clustered, module, "clustered"));
    CHECK(cuModuleGetFunction(&bounded, module, "bounded"));
    size_t first = attribute(clustered, CU_FUNC_ATTRIBUTE_BINARY_VERSION) == 90 ? 48 : 0;
    expect_parameter(clustered, 0, first, 128);
    expect_parameter(clustered, 1, first + 128, 8);
    EXPECT(attribute(clustered, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES) >= 200, "it has no stack");
    EXPECT(attribute(clustered, CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET) &&
               attribute(clustered, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT) == 3,
           "its cluster is not as it was declared");
    void *arguments[] = {(int[32]){0}, &(CUdeviceptr){0}};
    CHECK(cuLaunchKernel(clustered, 4, 3, 1, 1, 1, 1, 0, NULL, arguments, NULL));
    int most;
    CHECK(cuOccupancyMaxPotentialClusterSize(&most, bounded,
                                             &(CUlaunchConfig){8, 1, 1, 1, 1, 1, .hStream = NULL}));
    EXPECT(most == 4, "its clusters may have %d blocks", most);
}

static void check_registers(CUmodule module)
{
    CUfunction hungry;
    CHECK(cuModuleGetFunction(&hungry, module, "hungry"));
    int registers = attribute(hungry, CU_FUNC_ATTRIBUTE_NUM_REGS);
    int threads = attribute(hungry, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    EXPECT(registers > 100 && registers <= 128 && threads == 512, "%d threads have %d registers",
           threads, registers);
    void *arguments[] = {&(CUdeviceptr){0}};
    CUresult result = cuLaunchKernel(hungry, 1, 1, 1, 513, 1, 1, 0, NULL, arguments, NULL);
    EXPECT(result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too many registers gave %d", result);
}

int main(int count, char **words)
{
    CUcontext context;
    CUmodule module;
    CUfunction mixed, wide;
    int shared;
    CHECK(cuInit(0));
    CHECK(cuCtxCreate(&context, NULL, 0, 0));
    CHECK(cuModuleLoad(&module, words[count - 1]));
    CHECK(cuModuleGetFunction(&mixed, module, "mixed"));
    CHECK(cuModuleGetFunction(&wide, module, "wide"));
    expect_parameter(mixed, 0, 0, 1);
    expect_parameter(mixed, 1, 16, 16);
    expect_parameter(mixed, 2, 32, 8);
    expect_parameter(wide, 1, 8, sizeof(struct large));
    CHECK(cuFuncGetAttribute(&shared, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, mixed));
    EXPECT(shared >= 200 && shared <= 208, "it has %d bytes of shared memory", shared);
    expect_variable(module, "table", (short[]){1, 2, 3}, 3 * sizeof(short));
    CUdeviceptr out = expect_variable(module, "counter", &(int){7}, sizeof(int));

    void *arguments[] = {&(char){0}, (float[4]){0}, &out};
    CUresult result = cuLaunchKernel(mixed, 1, 1, 1, 97, 1, 1, 0, NULL, arguments, NULL);
    EXPECT(result == CUDA_ERROR_INVALID_VALUE, "too large a block gave %d", result);
    CHECK(cuLaunchKernel(mixed, 1, 1, 1, 32, 1, 1, 0, NULL, arguments, NULL));
    check_clusters(module);
    check_registers(module);
    CHECK(cuCtxSynchronize());
    expect_variable(module, "counter", &(int){7}, sizeof(int));
    puts("PASSED");
    return EXIT_SUCCESS;
}
#endif
