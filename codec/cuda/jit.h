/* What a JIT option's value is. The driver takes them all as pointers, so both sides must know
 * which are really numbers: a client's address must never reach the host's driver. */
#ifndef VGPU_CODEC_CUDA_JIT_H
#define VGPU_CODEC_CUDA_JIT_H

#include <cuda.h>

enum vgpu_jit_form {
    VGPU_JIT_NUMBER,
    VGPU_JIT_LOG,
    VGPU_JIT_UNSERVED, /* it points at other memory, or is newer than these headers */
};

_Static_assert(CU_JIT_NUM_OPTIONS == CU_JIT_BINARY_LOADER_THREAD_COUNT + 1,
               "each newer option that is no number needs a case here");

static inline enum vgpu_jit_form vgpu_jit_form(CUjit_option option)
{
    switch (option) {
    case CU_JIT_INFO_LOG_BUFFER:
    case CU_JIT_ERROR_LOG_BUFFER:
        return VGPU_JIT_LOG;
    case CU_JIT_GLOBAL_SYMBOL_NAMES:
    case CU_JIT_GLOBAL_SYMBOL_ADDRESSES:
    case CU_JIT_REFERENCED_KERNEL_NAMES:
    case CU_JIT_REFERENCED_VARIABLE_NAMES:
        return VGPU_JIT_UNSERVED;
    default:
        return (unsigned)option < CU_JIT_NUM_OPTIONS ? VGPU_JIT_NUMBER : VGPU_JIT_UNSERVED;
    }
}

#endif
