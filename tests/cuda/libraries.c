/* NVIDIA's libraries against the CPU. An argument picks one. */
#include <cublas_v2.h>
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <curand.h>
#include <cusparse.h>
#include <math.h>
#include <nvrtc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/support/checks.h"

enum {
    ROWS = 45,
    COLUMNS = 70,
    DEPTH = 33,
    COUNT = 5000,
};

struct vector {
    float host[COUNT], *device;
};

static struct vector a, b, c;

static void *on_device(const void *bytes, size_t size)
{
    void *copy;
    CHECK(cudaMalloc(&copy, size));
    CHECK(cudaMemcpy(copy, bytes, size, cudaMemcpyHostToDevice));
    return copy;
}

static void fill(void)
{
    uint32_t seed = 1;
    for (struct vector *const *each = (struct vector *[]){&a, &b, &c, NULL}; *each; each++) {
        for (int i = 0; i < COUNT; i++)
            (*each)->host[i] = (float)(next_random(&seed) % 2001) / 1000 - 1;
        CHECK(cudaFree((*each)->device));
        (*each)->device = on_device((*each)->host, sizeof a.host);
    }
}

/* All of c, so that what should have been left alone is checked too. */
static void expect_c(const char *what)
{
    static float found[COUNT];
    CHECK(cudaMemcpy(found, c.device, sizeof found, cudaMemcpyDeviceToHost));
    for (int i = 0; i < COUNT; i++)
        EXPECT(fabsf(found[i] - c.host[i]) < 1e-4F, "%s: value %d is %g, not %g", what, i, found[i],
               c.host[i]);
}

static void check_products(cublasHandle_t blas)
{
    const float alpha = 1.5F, beta = -0.5F;
    CHECK(cublasSgemv(blas, CUBLAS_OP_N, ROWS, COLUMNS, &alpha, a.device, ROWS, b.device, 1, &beta,
                      c.device, 1));
    for (int row = 0; row < ROWS; row++) {
        c.host[row] *= beta;
        for (int k = 0; k < COLUMNS; k++)
            c.host[row] += alpha * a.host[k * ROWS + row] * b.host[k];
    }
    expect_c("gemv");

    CHECK(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, ROWS, COLUMNS, DEPTH, &alpha, a.device, ROWS,
                      b.device, COLUMNS, &beta, c.device, ROWS));
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        c.host[i] *= beta;
        for (int k = 0; k < DEPTH; k++)
            c.host[i] += alpha * a.host[k * ROWS + i % ROWS] * b.host[k * COLUMNS + i / ROWS];
    }
    expect_c("sgemm");
}

static void cublas(void)
{
    cublasHandle_t blas;
    fill();
    CHECK(cublasCreate(&blas));
    CHECK(cublasSaxpy(blas, COUNT, &(float){2}, a.device, 1, c.device, 1));
    double expected = 0;
    for (int i = 0; i < COUNT; i++) {
        c.host[i] += 2 * a.host[i];
        expected += (double)a.host[i] * b.host[i];
    }
    expect_c("axpy");
    float dot;
    CHECK(cublasSdot(blas, COUNT, a.device, 1, b.device, 1, &dot));
    EXPECT(fabs(dot - expected) < 1e-3, "dot is %g, not %g", dot, expected);
    check_products(blas);
    CHECK(cublasDestroy(blas));
}

/* cuRAND's own generator on the CPU gives the same numbers. */
static void curand(void)
{
    curandGenerator_t device, host;
    fill();
    CHECK(curandCreateGenerator(&device, CURAND_RNG_PSEUDO_PHILOX4_32_10));
    CHECK(curandCreateGeneratorHost(&host, CURAND_RNG_PSEUDO_PHILOX4_32_10));
    CHECK(curandSetPseudoRandomGeneratorSeed(device, 42));
    CHECK(curandSetPseudoRandomGeneratorSeed(host, 42));
    CHECK(curandGenerateUniform(device, c.device, COUNT));
    CHECK(curandGenerateUniform(host, c.host, COUNT));
    expect_c("uniform");
    CHECK(curandGenerateNormal(device, c.device, COUNT, 0, 1));
    CHECK(curandGenerateNormal(host, c.host, COUNT, 0, 1));
    expect_c("normal");
    CHECK(curandDestroyGenerator(device));
    CHECK(curandDestroyGenerator(host));
}

static void cusparse(void)
{
    static int starts[ROWS + 1], columns[COUNT];
    const float alpha = 2, beta = 0.5F;
    int count = 0;
    uint32_t seed = 2;
    fill();
    for (int row = 0; row < ROWS; starts[++row] = count) {
        c.host[row] *= beta;
        for (int column = 0; column < COLUMNS; column++) {
            if (row % 7 == 3 || next_random(&seed) % 4)
                continue;
            c.host[row] += alpha * a.host[count] * b.host[column];
            columns[count++] = column;
        }
    }
    cusparseHandle_t sparse;
    cusparseSpMatDescr_t matrix;
    cusparseDnVecDescr_t x, y;
    size_t size;
    void *scratch;
    CHECK(cusparseCreate(&sparse));
    CHECK(cusparseCreateCsr(&matrix, ROWS, COLUMNS, count, on_device(starts, sizeof starts),
                            on_device(columns, sizeof columns), a.device, CUSPARSE_INDEX_32I,
                            CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, CUDA_R_32F));
    CHECK(cusparseCreateDnVec(&x, COLUMNS, b.device, CUDA_R_32F));
    CHECK(cusparseCreateDnVec(&y, ROWS, c.device, CUDA_R_32F));
    CHECK(cusparseSpMV_bufferSize(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &alpha, matrix, x,
                                  &beta, y, CUDA_R_32F, CUSPARSE_SPMV_ALG_DEFAULT, &size));
    CHECK(cudaMalloc(&scratch, size));
    CHECK(cusparseSpMV(sparse, CUSPARSE_OPERATION_NON_TRANSPOSE, &alpha, matrix, x, &beta, y,
                       CUDA_R_32F, CUSPARSE_SPMV_ALG_DEFAULT, scratch));
    expect_c("SpMV");
    CHECK(cusparseDestroy(sparse));
}

static void nvrtc(void)
{
    static const char SOURCE[] = "extern \"C\" __global__ void blend(float *c, const float *a)\n"
                                 "{ c[blockIdx.x * 100 + threadIdx.x] += __expf(a[threadIdx.x]); }";
    static char ptx[1 << 16];
    nvrtcProgram program;
    size_t size;
    fill();
    CHECK(nvrtcCreateProgram(&program, SOURCE, "blend.cu", 0, NULL, NULL));
    CHECK(nvrtcCompileProgram(program, 0, NULL));
    CHECK(nvrtcGetPTXSize(program, &size));
    EXPECT(size <= sizeof ptx, "the PTX has %zu bytes", size);
    CHECK(nvrtcGetPTX(program, ptx));
    CHECK(nvrtcDestroyProgram(&program));
    CUmodule module;
    CUfunction blend;
    CHECK(cuModuleLoadData(&module, ptx));
    CHECK(cuModuleGetFunction(&blend, module, "blend"));
    CHECK(cuLaunchKernel(blend, COUNT / 100, 1, 1, 100, 1, 1, 0, NULL,
                         (void *[]){&c.device, &a.device}, NULL));
    for (int i = 0; i < COUNT; i++)
        c.host[i] += expf(a.host[i % 100]);
    expect_c("NVRTC's kernel");
}

int main(int count, char **words)
{
    static const struct named_case CASES[] = {
        {"cublas", cublas}, {"curand", curand}, {"cusparse", cusparse}, {"nvrtc", nvrtc}, {0}};
    run_named(CASES, count > 1 ? words[1] : NULL);
    puts("PASSED");
    return EXIT_SUCCESS;
}
