/* Lets one source be a runtime program (compiled by nvcc) and a driver API program (compiled as C,
 * with its kernels in a fatbin). Each call below is one public CUDA call, and exits if it fails. */
#ifndef VGPU_TESTS_CUDA_GPU_H
#define VGPU_TESTS_CUDA_GPU_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda/support/checks.h"

/* Both APIs use these types. */
typedef struct CUstream_st *gpu_stream;
typedef struct CUevent_st *gpu_event;

struct shape {
    unsigned grid_x, grid_y, block_x, block_y, shared_bytes;
    gpu_stream stream;
};

/* One thread for each of `count` items, and a few to spare in the last block. */
static inline struct shape covering(unsigned count, unsigned block, gpu_stream stream)
{
    struct shape shape = {(count + block - 1) / block, 1, block, 1, 0, stream};
    return shape;
}

#ifdef __CUDACC__
#include "tests/cuda/support/runtime.h"
#else
#include "tests/cuda/support/driver.h"
#endif

static inline void *gpu_copy_of(const void *bytes, size_t size)
{
    void *copy = gpu_allocate(size);
    gpu_upload(copy, bytes, size);
    return copy;
}

/* What main() returns once every check has held. */
static inline int gpu_passed(void)
{
    gpu_stop();
    puts("PASSED");
    return EXIT_SUCCESS;
}

#endif
