/* Launches. Their arguments arrive as one buffer, laid out as the driver said they should be. */
#include "host/worker/api/launch.h"

#include <stdlib.h>

#include "host/worker/api/function.h"
#include "host/worker/quota/overhead.h"
#include "host/worker/quota/time_slice.h"
#include "proto/worker_bodies.h"

static struct vgpu_handle *find_code(struct vgpu_job *job, CUfunction function)
{
    struct vgpu_handle *handle = vgpu_handle_find(job, job->function);
    if (!handle || handle->real != function)
        handle = vgpu_handle_of(job, VGPU_FUNCTION, function);
    return handle ? handle : vgpu_handle_of(job, VGPU_KERNEL, function);
}

static CUresult expect_stack(struct vgpu_job *job, CUfunction function)
{
    const struct vgpu_handle *handle = find_code(job, function);
    return handle && handle->layout
               ? vgpu_overhead_expect_stack(job, job->stream_context, handle->layout->stack_bytes)
               : CUDA_SUCCESS;
}

static CUresult point_at_each(struct vgpu_job *job, CUfunction function, const char *bytes,
                              size_t size, void ***each)
{
    if (!bytes)
        return CUDA_SUCCESS;
    const struct vgpu_handle *handle = find_code(job, function);
    if (!handle || !handle->layout)
        return CUDA_ERROR_INVALID_HANDLE;
    *each = vgpu_coder_alloc(&job->coder, handle->layout->count, sizeof **each);
    for (unsigned i = 0; *each && i < handle->layout->count; i++) {
        vgpuParameter parameter = handle->layout->parameters[i];
        if ((size_t)parameter.offset + parameter.size > size)
            return CUDA_ERROR_INVALID_VALUE;
        (*each)[i] = (void *)(bytes + parameter.offset);
    }
    return job->coder.error;
}

CUresult vgpu_arguments_unpack(struct vgpu_job *job, CUfunction function, vgpuArguments arguments,
                               bool packed, struct vgpu_given *out)
{
    *out = (struct vgpu_given){0};
    if (!packed)
        return point_at_each(job, function, arguments.bytes, arguments.size, &out->each);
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
                             struct vgpu_given given, vgpuArguments *out)
{
    for (void **item = given.extra; item && item[0] != CU_LAUNCH_PARAM_END; item += 2) {
        if (item[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            out->bytes = item[1];
        else if (item[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            out->size = *(size_t *)item[1];
    }
    if (!given.each)
        return CUDA_SUCCESS;
    const struct vgpu_handle *handle = find_code(job, function);
    if (handle && handle->layout)
        return pack_each(job, handle->layout, given.each, out);
    /* The driver may name a kernel's function, which the program has never seen. */
    struct vgpu_layout *layout = NULL;
    CUresult result = vgpu_function_describe(function, is_kernel, &layout, &(vgpuKernelInfo){0});
    if (result == CUDA_SUCCESS)
        result = layout ? pack_each(job, layout, given.each, out) : CUDA_ERROR_NOT_SUPPORTED;
    free(layout);
    return result;
}

CUresult vgpu_serve_cuLaunchKernel(struct vgpu_job *job, CUfunction f, unsigned int gridDimX,
                                   unsigned int gridDimY, unsigned int gridDimZ,
                                   unsigned int blockDimX, unsigned int blockDimY,
                                   unsigned int blockDimZ, unsigned int sharedMemBytes,
                                   CUstream hStream, const void *arguments, size_t size, int packed)
{
    struct vgpu_given given;
    VGPU_CUDA_TRY(vgpu_arguments_unpack(job, f, (vgpuArguments){arguments, size}, packed, &given));
    VGPU_CUDA_TRY(expect_stack(job, f));
    return VGPU_IN_TIME_SLICE(job, hStream,
                              vgpu_driver.cuLaunchKernel(f, gridDimX, gridDimY, gridDimZ, blockDimX,
                                                         blockDimY, blockDimZ, sharedMemBytes,
                                                         hStream, given.each, given.extra));
}

CUresult vgpu_serve_cuLaunchKernelEx(struct vgpu_job *job, const CUlaunchConfig *config,
                                     CUfunction f, const void *arguments, size_t size, int packed)
{
    struct vgpu_given given;
    VGPU_CUDA_TRY(vgpu_arguments_unpack(job, f, (vgpuArguments){arguments, size}, packed, &given));
    VGPU_CUDA_TRY(expect_stack(job, f));
    VGPU_CUDA_TRY(
        VGPU_IN_TIME_SLICE(job, config ? config->hStream : NULL,
                           vgpu_driver.cuLaunchKernelEx(config, f, given.each, given.extra)));
    for (unsigned i = 0; config && config->attrs && i < config->numAttrs; i++) {
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE)
            job->lane->device_node =
                (uintptr_t)config->attrs[i].value.deviceUpdatableKernelNode.devNode;
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuLastDeviceNode(struct vgpu_job *job, uint64_t *node)
{
    if (node)
        *node = job->lane->device_node;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuLaunchCooperativeKernel(struct vgpu_job *job, CUfunction f,
                                              unsigned int gridDimX, unsigned int gridDimY,
                                              unsigned int gridDimZ, unsigned int blockDimX,
                                              unsigned int blockDimY, unsigned int blockDimZ,
                                              unsigned int sharedMemBytes, CUstream hStream,
                                              const void *arguments, size_t size)
{
    void **each = NULL;
    VGPU_CUDA_TRY(point_at_each(job, f, arguments, size, &each));
    VGPU_CUDA_TRY(expect_stack(job, f));
    return VGPU_IN_TIME_SLICE(job, hStream,
                              vgpu_driver.cuLaunchCooperativeKernel(f, gridDimX, gridDimY, gridDimZ,
                                                                    blockDimX, blockDimY, blockDimZ,
                                                                    sharedMemBytes, hStream, each));
}

CUresult vgpu_serve_cuLaunchCooperativeKernelMultiDevice(struct vgpu_job *job,
                                                         CUDA_LAUNCH_PARAMS *launchParamsList,
                                                         unsigned int numDevices,
                                                         unsigned int flags,
                                                         const vgpuArguments *arguments)
{
    if (!launchParamsList || !arguments)
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < numDevices; i++) {
        CUDA_LAUNCH_PARAMS *launch = &launchParamsList[i];
        VGPU_CUDA_TRY(point_at_each(job, launch->function, arguments[i].bytes, arguments[i].size,
                                    &launch->kernelParams));
    }
    struct vgpu_time_slice *slices = vgpu_coder_alloc(&job->coder, numDevices, sizeof *slices);
    VGPU_CUDA_TRY(job->coder.error);
    for (unsigned i = 0; i < numDevices; i++) {
        const struct vgpu_handle *stream =
            vgpu_handle_of(job, VGPU_STREAM, launchParamsList[i].hStream);
        slices[i] = vgpu_time_slice_take(job, stream ? stream->base.context : job->context,
                                         launchParamsList[i].hStream);
    }
    CUresult result = VGPU_AWAY(
        job, vgpu_driver.cuLaunchCooperativeKernelMultiDevice(launchParamsList, numDevices, flags));
    for (unsigned i = 0; i < numDevices; i++)
        vgpu_time_slice_note(job, slices[i], result);
    return result;
}

CUresult vgpu_serve_cuLaunch(struct vgpu_job *job, CUfunction f)
{
    return VGPU_IN_TIME_SLICE(job, NULL, vgpu_driver.cuLaunch(f));
}

CUresult vgpu_serve_cuLaunchGrid(struct vgpu_job *job, CUfunction f, int grid_width,
                                 int grid_height)
{
    return VGPU_IN_TIME_SLICE(job, NULL, vgpu_driver.cuLaunchGrid(f, grid_width, grid_height));
}

CUresult vgpu_serve_cuLaunchGridAsync(struct vgpu_job *job, CUfunction f, int grid_width,
                                      int grid_height, CUstream hStream)
{
    return VGPU_IN_TIME_SLICE(job, hStream,
                              vgpu_driver.cuLaunchGridAsync(f, grid_width, grid_height, hStream));
}
