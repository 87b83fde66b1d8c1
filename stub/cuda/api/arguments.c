#include "stub/cuda/api/arguments.h"

#include "codec/base/log.h"
#include "stub/cuda/memory/twin.h"

static CUresult gather(struct vgpu_call *call, const struct vgpu_kernel_info *info, void **each,
                       vgpuArguments *out)
{
    if (!info->has_layout) {
        vgpu_log(VGPU_LOG_ERROR,
                 "%s: the host's driver can't describe a kernel's parameters; it "
                 "needs CUDA 12.4 or later",
                 call->coder.name);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (info->argument_bytes > VGPU_ARGUMENT_BYTES_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    char *bytes = vgpu_coder_alloc(&call->coder, info->argument_bytes, 1);
    if (!bytes)
        return call->coder.error;
    for (unsigned i = 0; i < info->parameter_count; i++) {
        if (!each[i])
            return CUDA_ERROR_INVALID_VALUE;
        memcpy(bytes + info->parameters[i].offset, each[i], info->parameters[i].size);
    }
    *out = (vgpuArguments){bytes, info->argument_bytes};
    return CUDA_SUCCESS;
}

static CUresult read_extra(void **extra, vgpuArguments *out)
{
    const size_t *size = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            out->bytes = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    if (!out->bytes)
        return CUDA_SUCCESS;
    if (!size || *size > VGPU_ARGUMENT_BYTES_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    out->size = *size;
    return CUDA_SUCCESS;
}

CUresult vgpu_arguments_pack(struct vgpu_call *call, const struct vgpu_kernel_info *info,
                             void **each, void **extra, vgpuArguments *out, int *packed)
{
    *out = (vgpuArguments){0};
    if (extra)
        VGPU_CUDA_TRY(read_extra(extra, out));
    *packed = out->bytes != NULL;
    if (each && *packed)
        return CUDA_ERROR_INVALID_VALUE;
    if (each)
        VGPU_CUDA_TRY(gather(call, info, each, out));
    return vgpu_twin_map_through(call, out->bytes, out->size);
}
