/* The stub, loaded and used as any CUDA program would. */
#ifndef VGPU_CLI_DRIVER_H
#define VGPU_CLI_DRIVER_H

#include <cuda.h>

#include "codec/base/status.h"

#define DRIVER_FUNCTIONS(X)                                                                        \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceTotalMem_v2)                                                                         \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxSetCurrent) X(cuMemAlloc_v2) X(cuMemcpyHtoD_v2) X(cuMemcpyDtoH_v2)

struct driver {
#define MEMBER(name) __typeof__(name) *(name);
    DRIVER_FUNCTIONS(MEMBER)
#undef MEMBER
};

/* Loads it and calls cuInit. */
VGPU_MUST_CHECK vgpu_status driver_start(struct driver *driver, struct vgpu_error *error);

#endif
