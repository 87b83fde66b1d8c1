/* What cuda.h's `void *` and `int` really are, by its comments. shapes.toml names the cases. */
#ifndef VGPU_TESTS_MARSHALLING_UNTYPED_H
#define VGPU_TESTS_MARSHALLING_UNTYPED_H

#include <cuda.h>

/* What a driver exports a pool or memory as, and what another API does. */
typedef int poolDescriptor, memoryDescriptor, foreignDescriptor;

/* A bit for each device. */
typedef unsigned int deviceMask;

typedef union {
    int flag;
    cuuint64_t bytes;
} untypedPoolValue;

typedef union {
    CUcontext context;
    CUmemoryPool pool;
    CUdevice device;
    CUdeviceptr address;
    CUDA_POINTER_ATTRIBUTE_P2P_TOKENS tokens;
    unsigned char flag;
    unsigned int word;
    unsigned long long wide;
} untypedPointerValue;

#endif
