/* The names of errors and functions. Any thread may call these. */
#ifndef VGPU_SOFTGPU_DRIVER_NAMES_H
#define VGPU_SOFTGPU_DRIVER_NAMES_H

#include <cuda.h>
#include <stdbool.h>

/* CUDA_SUCCESS if no error has that name. */
CUresult soft_error_named(const char *name);

/* Whether this library has the function, which is named without a version. */
bool soft_serves(const char *function);

#endif
