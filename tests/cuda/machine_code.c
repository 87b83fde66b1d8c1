/* The libraries with kernels that only a real GPU can run. It checks that their calls succeed, and
 * not what they compute, so that it means the same in a dry run. An argument picks one. */
#include <cuda_runtime_api.h>
#include <cudnn.h>
#include <cufft.h>
#include <cusolverDn.h>

#include "tests/cuda/support/checks.h"

enum {
    SIDE = 32,
    CHANNELS = 8,
    BYTES = 1 << 20,
};

static void *zeros(size_t size)
{
    void *memory;
    CHECK(cudaMalloc(&memory, size + 1));
    CHECK(cudaMemset(memory, 0, size));
    return memory;
}

static void cudnn(void)
{
    cudnnHandle_t dnn;
    cudnnTensorDescriptor_t image;
    cudnnFilterDescriptor_t filter;
    cudnnConvolutionDescriptor_t convolution;
    cudnnConvolutionFwdAlgoPerf_t best;
    int count = 0;
    CHECK(cudnnCreate(&dnn));
    CHECK(cudnnCreateTensorDescriptor(&image));
    CHECK(cudnnSetTensor4dDescriptor(image, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, 2, CHANNELS, SIDE,
                                     SIDE));
    CHECK(cudnnCreateFilterDescriptor(&filter));
    CHECK(cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, CHANNELS,
                                     CHANNELS, 3, 3));
    CHECK(cudnnCreateConvolutionDescriptor(&convolution));
    CHECK(cudnnSetConvolution2dDescriptor(convolution, 1, 1, 1, 1, 1, 1, CUDNN_CROSS_CORRELATION,
                                          CUDNN_DATA_FLOAT));
    CHECK(cudnnGetConvolutionForwardAlgorithm_v7(dnn, image, filter, convolution, image, 1, &count,
                                                 &best));
    EXPECT(count == 1 && best.status == CUDNN_STATUS_SUCCESS, "no algorithm suits");
    CHECK(cudnnConvolutionForward(dnn, &(float){1}, image, zeros(BYTES), filter, zeros(BYTES),
                                  convolution, best.algo, zeros(best.memory), best.memory,
                                  &(float){0}, image, zeros(BYTES)));
    CHECK(cudnnDestroy(dnn));
}

static void cufft(void)
{
    cufftHandle plan;
    CHECK(cufftPlan1d(&plan, 1000, CUFFT_C2C, 4));
    CHECK(cufftExecC2C(plan, zeros(BYTES), zeros(BYTES), CUFFT_FORWARD));
    CHECK(cufftDestroy(plan));
    CHECK(cufftPlan2d(&plan, SIDE, SIDE, CUFFT_R2C));
    CHECK(cufftExecR2C(plan, zeros(BYTES), zeros(BYTES)));
    CHECK(cufftDestroy(plan));
}

static void cusolver(void)
{
    cusolverDnHandle_t solver;
    float *matrix = zeros(BYTES);
    int size, *pivots = zeros(BYTES), *info = zeros(sizeof *info);
    CHECK(cusolverDnCreate(&solver));
    CHECK(cusolverDnSgetrf_bufferSize(solver, SIDE, SIDE, matrix, SIDE, &size));
    CHECK(cusolverDnSgetrf(solver, SIDE, SIDE, matrix, SIDE, zeros((size_t)size * sizeof *matrix),
                           pivots, info));
    CHECK(cusolverDnSpotrf_bufferSize(solver, CUBLAS_FILL_MODE_LOWER, SIDE, matrix, SIDE, &size));
    CHECK(cusolverDnSpotrf(solver, CUBLAS_FILL_MODE_LOWER, SIDE, matrix, SIDE,
                           zeros((size_t)size * sizeof *matrix), size, info));
    CHECK(cusolverDnDestroy(solver));
}

int main(int count, char **words)
{
    static const struct named_case CASES[] = {
        {"cudnn", cudnn}, {"cufft", cufft}, {"cusolver", cusolver}, {0}};
    run_named(CASES, count > 1 ? words[1] : NULL);
    CHECK(cudaDeviceSynchronize());
    puts("PASSED");
    return EXIT_SUCCESS;
}
