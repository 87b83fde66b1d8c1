#include "host/worker/api/jit.h"

#include "codec/cuda/jit.h"

enum {
    LOG_BYTES_MAX = 1 << 20
};

/* Gives every mention of a log the same buffer, and the same size, which is the buffer's. */
static char *make_log(struct vgpu_coder *coder, struct vgpu_jit *options, CUjit_option buffer_key,
                      CUjit_option size_key)
{
    size_t size = 0;
    for (unsigned i = 0; i < options->count; i++) {
        if (options->keys[i] == size_key)
            size = VGPU_MIN((unsigned)(uintptr_t)options->values[i], LOG_BYTES_MAX);
    }
    char *log = vgpu_coder_alloc(coder, size + 1, 1);
    for (unsigned i = 0; i < options->count; i++) {
        if (options->keys[i] == size_key)
            options->values[i] = (void *)size;
        else if (options->keys[i] == buffer_key && options->values[i])
            options->values[i] = log;
    }
    return log;
}

CUresult vgpu_jit_unpack(struct vgpu_coder *coder, const vgpuJitOption *wire, unsigned count,
                         struct vgpu_jit *options)
{
    if (count > VGPU_JIT_OPTION_MAX || (count && !wire))
        return CUDA_ERROR_INVALID_VALUE;
    if (!count)
        return CUDA_SUCCESS;
    options->count = count;
    options->keys = vgpu_coder_alloc(coder, count, sizeof *options->keys);
    options->values = vgpu_coder_alloc(coder, count, sizeof *options->values);
    if (!options->keys || !options->values)
        return coder->error;
    for (unsigned i = 0; i < count; i++) {
        if (vgpu_jit_form(wire[i].option) == VGPU_JIT_UNSERVED)
            return CUDA_ERROR_NOT_SUPPORTED;
        options->keys[i] = wire[i].option;
        options->values[i] = (void *)(uintptr_t)wire[i].value;
    }
    options->info_log =
        make_log(coder, options, CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES);
    options->error_log =
        make_log(coder, options, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
    return coder->error;
}

void vgpu_jit_report(const struct vgpu_jit *jit, vgpuJitOption *wire, const char **info_log,
                     const char **error_log)
{
    for (unsigned i = 0; i < jit->count; i++) {
        wire[i].option = jit->keys[i];
        if (vgpu_jit_form(jit->keys[i]) == VGPU_JIT_NUMBER)
            wire[i].value = (uintptr_t)jit->values[i];
    }
    if (info_log)
        *info_log = jit->info_log;
    if (error_log)
        *error_log = jit->error_log;
}
