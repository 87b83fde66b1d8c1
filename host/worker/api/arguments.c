#include "host/worker/api/arguments.h"

#include <stdlib.h>

#include "host/worker/api/kernel_info.h"

struct vgpu_handle *vgpu_function_find(struct vgpu_job *job, CUfunction function)
{
    struct vgpu_handle *handle = vgpu_handle_find(job, job->function);
    if (!handle || handle->real != function)
        handle = vgpu_handle_of(job, VGPU_FUNCTION, function);
    return handle ? handle : vgpu_handle_of(job, VGPU_KERNEL, function);
}

CUresult vgpu_arguments_split(struct vgpu_job *job, CUfunction function, const char *bytes,
                              size_t size, void ***each)
{
    if (!bytes)
        return CUDA_SUCCESS;
    const struct vgpu_handle *handle = vgpu_function_find(job, function);
    if (!handle || !handle->layout)
        return CUDA_ERROR_INVALID_HANDLE;
    const struct vgpu_layout *layout = handle->layout;
    void **pointers = *each = vgpu_coder_alloc(&job->coder, layout->count, sizeof *pointers);
    for (unsigned i = 0, count = pointers ? layout->count : 0; i < count; i++) {
        vgpuParameter parameter = layout->parameters[i];
        if ((size_t)parameter.offset + parameter.size > size)
            return CUDA_ERROR_INVALID_VALUE;
        pointers[i] = (void *)(bytes + parameter.offset);
    }
    return job->coder.error;
}

CUresult vgpu_arguments_unpack(struct vgpu_job *job, CUfunction function, vgpuArguments arguments,
                               bool packed, struct vgpu_driver_arguments *out)
{
    *out = (struct vgpu_driver_arguments){0};
    if (!packed)
        return vgpu_arguments_split(job, function, arguments.bytes, arguments.size, &out->each);
    struct extra {
        void *items[5];
        size_t size;
    } *extra = vgpu_coder_alloc(&job->coder, 1, sizeof *extra);
    if (!extra || !arguments.bytes)
        return CUDA_ERROR_INVALID_VALUE;
    *extra = (struct extra){{CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)arguments.bytes,
                             CU_LAUNCH_PARAM_BUFFER_SIZE, &extra->size, CU_LAUNCH_PARAM_END},
                            arguments.size};
    out->extra = extra->items;
    return CUDA_SUCCESS;
}

static CUresult pack_each(struct vgpu_job *job, const struct vgpu_layout *layout, void **each,
                          vgpuArguments *out)
{
    vgpuParameter last = layout->count ? layout->parameters[layout->count - 1] : (vgpuParameter){0};
    out->size = (size_t)last.offset + last.size;
    char *bytes = vgpu_coder_alloc(&job->coder, out->size, 1);
    for (unsigned i = 0; bytes && i < layout->count; i++)
        memcpy(bytes + layout->parameters[i].offset, each[i], layout->parameters[i].size);
    out->bytes = bytes;
    return job->coder.error;
}

CUresult vgpu_arguments_pack(struct vgpu_job *job, CUfunction function, bool is_kernel,
                             struct vgpu_driver_arguments given, vgpuArguments *out)
{
    for (void **item = given.extra; item && item[0] != CU_LAUNCH_PARAM_END; item += 2) {
        if (item[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            out->bytes = item[1];
        else if (item[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            out->size = *(size_t *)item[1];
    }
    if (!given.each)
        return CUDA_SUCCESS;
    const struct vgpu_handle *handle = vgpu_function_find(job, function);
    if (handle && handle->layout)
        return pack_each(job, handle->layout, given.each, out);
    /* The driver may name a kernel's function, which the program has never seen. */
    struct vgpu_layout *layout = NULL;
    CUresult result = vgpu_function_read_layout(function, is_kernel, &layout);
    if (result == CUDA_SUCCESS)
        result = layout ? pack_each(job, layout, given.each, out) : CUDA_ERROR_NOT_SUPPORTED;
    free(layout);
    return result;
}
