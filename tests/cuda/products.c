/* products [--dry]: cuBLAS's large products in each type that the GPU has, for which it picks the
 * kernels that are special to that GPU. With --dry, it checks the calls and not their results. */
#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>

#include "tests/cuda/support/checks.h"

enum {
    SIDE = 2048,
    COUNT = SIDE * SIDE,
    SAMPLES = 500,
    WORKSPACE_BYTES = 32 << 20,
};

/* The factors hold only -1, 0 and 1, and no sum comes near 256, so every type is exact. */
static const struct type {
    const char *name;
    int since; /* the compute capability that has it */
    cudaDataType in, out;
    cublasComputeType_t compute;
    size_t size;
    uint32_t one;
} TYPES[] = {
    {"fp32", 75, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F, 4, 0x3f800000},
    {"tf32", 80, CUDA_R_32F, CUDA_R_32F, CUBLAS_COMPUTE_32F_FAST_TF32, 4, 0x3f800000},
    {"fp16", 75, CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_32F, 2, 0x3c00},
    {"bf16", 80, CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F, 2, 0x3f80},
    {"fp8", 89, CUDA_R_8F_E4M3, CUDA_R_16BF, CUBLAS_COMPUTE_32F, 1, 0x38},
};

static int8_t factors[2][COUNT];
static uint8_t bytes[4 * COUNT];
static void *a, *b, *c, *workspace;
static bool is_dry;

static void upload(const struct type *type, const int8_t *values, void *to)
{
    uint32_t sign = 1U << (8 * type->size - 1), encoded[] = {type->one | sign, 0, type->one};
    for (size_t i = 0; !is_dry && i < COUNT; i++)
        memcpy(bytes + i * type->size, &encoded[values[i] + 1], type->size);
    CHECK(cudaMemcpy(to, bytes, is_dry ? 1 : COUNT * type->size, cudaMemcpyHostToDevice));
}

/* The bits of a small whole number in that type. */
static uint32_t encode(cudaDataType type, int number)
{
    uint32_t bits;
    memcpy(&bits, &(float){(float)number}, sizeof bits);
    if (type == CUDA_R_16F && number)
        return (bits >> 16 & 0x8000) | (((bits & 0x7fffffff) >> 13) - (112 << 10));
    return type == CUDA_R_32F ? bits : bits >> 16;
}

/* Of the first factor's transpose and the second. */
static void expect_product(const struct type *type, const char *how)
{
    size_t size = type->out == CUDA_R_32F ? 4 : 2;
    uint32_t seed = 2;
    CHECK(cudaMemcpy(bytes, c, is_dry ? 1 : COUNT * size, cudaMemcpyDeviceToHost));
    for (int i = 0; !is_dry && i < SAMPLES; i++) {
        size_t row = next_random(&seed) % SIDE, column = next_random(&seed) % SIDE;
        uint32_t found = 0;
        int sum = 0;
        for (size_t k = 0; k < SIDE; k++)
            sum += factors[0][row * SIDE + k] * factors[1][column * SIDE + k];
        memcpy(&found, bytes + (column * SIDE + row) * size, size);
        EXPECT(found == encode(type->out, sum), "%s by %s: row %zu, column %zu holds %#x, not %d",
               type->name, how, row, column, found, sum);
    }
    CHECK(cudaMemset(c, 0xff, is_dry ? 1 : COUNT * size));
}

static void multiply_with_lt(const struct type *type, cublasLtHandle_t lt)
{
    cublasLtMatmulDesc_t product;
    cublasLtMatrixLayout_t in, out;
    CHECK(cublasLtMatmulDescCreate(&product, type->compute, CUDA_R_32F));
    CHECK(cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA,
                                         &(int32_t){CUBLAS_OP_T}, sizeof(int32_t)));
    CHECK(cublasLtMatrixLayoutCreate(&in, type->in, SIDE, SIDE, SIDE));
    CHECK(cublasLtMatrixLayoutCreate(&out, type->out, SIDE, SIDE, SIDE));
    CHECK(cublasLtMatmul(lt, product, &(float){1}, a, in, b, in, &(float){0}, c, out, c, out, NULL,
                         workspace, WORKSPACE_BYTES, NULL));
    CHECK(cublasLtMatrixLayoutDestroy(in));
    CHECK(cublasLtMatrixLayoutDestroy(out));
    CHECK(cublasLtMatmulDescDestroy(product));
}

static void multiply(const struct type *type, cublasHandle_t blas)
{
    upload(type, factors[0], a);
    upload(type, factors[1], b);
    if (type->size > 1) {
        CHECK(cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, SIDE, SIDE, SIDE, &(float){1}, a,
                           type->in, SIDE, b, type->in, SIDE, &(float){0}, c, type->out, SIDE,
                           type->compute, CUBLAS_GEMM_DEFAULT));
        expect_product(type, "cuBLAS");
    }
    multiply_with_lt(type, (cublasLtHandle_t)blas);
    expect_product(type, "cuBLASLt");
    puts(type->name);
}

int main(int count, char **words)
{
    struct cudaDeviceProp device;
    cublasHandle_t blas;
    uint32_t seed = 1;
    setvbuf(stdout, NULL, _IOLBF, 0);
    is_dry = count > 1 && strcmp(words[1], "--dry") == 0;
    for (size_t i = 0; !is_dry && i < (size_t)2 * COUNT; i++)
        factors[i / COUNT][i % COUNT] = (int8_t)((int)(next_random(&seed) % 3) - 1);
    CHECK(cudaGetDeviceProperties(&device, 0));
    CHECK(cudaMalloc(&a, sizeof bytes));
    CHECK(cudaMalloc(&b, sizeof bytes));
    CHECK(cudaMalloc(&c, sizeof bytes));
    CHECK(cudaMalloc(&workspace, WORKSPACE_BYTES));
    CHECK(cublasCreate(&blas));
    for (size_t i = 0; i < sizeof TYPES / sizeof *TYPES; i++)
        if (TYPES[i].since <= 10 * device.major + device.minor)
            multiply(&TYPES[i], blas);
    CHECK(cublasDestroy(blas));
    CHECK(cudaDeviceSynchronize());
    puts("PASSED");
    return EXIT_SUCCESS;
}
