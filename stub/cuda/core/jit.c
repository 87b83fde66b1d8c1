#include "stub/cuda/core/jit.h"

#include <stdio.h>

#include "codec/base/log.h"
#include "codec/cuda/jit.h"

CUresult vgpu_jit_pack(struct vgpu_call *call, struct vgpu_jit *jit)
{
    if (jit->count > VGPU_JIT_OPTION_MAX || (jit->count && (!jit->keys || !jit->values)))
        return CUDA_ERROR_INVALID_VALUE;
    jit->options = vgpu_coder_alloc(&call->coder, jit->count, sizeof *jit->options);
    for (unsigned i = 0; jit->options && i < jit->count; i++) {
        enum vgpu_jit_form form = vgpu_jit_form(jit->keys[i]);
        if (form == VGPU_JIT_UNSERVED) {
            vgpu_log(VGPU_LOG_WARN, "%s: JIT option %d is not served", call->coder.name,
                     (int)jit->keys[i]);
            return (unsigned)jit->keys[i] < CU_JIT_NUM_OPTIONS ? CUDA_ERROR_NOT_SUPPORTED
                                                               : CUDA_ERROR_INVALID_VALUE;
        }
        uint64_t value = (uintptr_t)jit->values[i];
        if (jit->keys[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES)
            jit->info_capacity = (unsigned)value;
        if (jit->keys[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            jit->error_capacity = (unsigned)value;
        jit->options[i] = (vgpuJitOption){jit->keys[i], form == VGPU_JIT_LOG ? !!value : value};
    }
    return call->coder.error;
}

/* By the program's own figures, and never the host's. */
static void fill_log(const struct vgpu_jit *jit, CUjit_option buffer_key, size_t size,
                     const char *text)
{
    char *buffer = NULL;
    for (unsigned i = 0; i < jit->count; i++) {
        if (jit->keys[i] == buffer_key)
            buffer = jit->values[i];
    }
    if (buffer && size && text)
        snprintf(buffer, size, "%s", text);
}

void vgpu_jit_unpack(const struct vgpu_jit *jit)
{
    fill_log(jit, CU_JIT_INFO_LOG_BUFFER, jit->info_capacity, jit->info_log);
    fill_log(jit, CU_JIT_ERROR_LOG_BUFFER, jit->error_capacity, jit->error_log);
    for (unsigned i = 0; i < jit->count; i++) {
        void *value = (void *)(uintptr_t)jit->options[i].value;
        /* An array of inputs alone may be read-only. */
        if (vgpu_jit_form(jit->keys[i]) == VGPU_JIT_NUMBER && jit->values[i] != value)
            jit->values[i] = value;
    }
}
