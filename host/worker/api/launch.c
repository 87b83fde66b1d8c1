/* Kernel launches. graph.c launches graphs. */
#include "host/worker/api/arguments.h"
#include "host/worker/api/kernel_trace.h"
#include "host/worker/quota/overhead.h"
#include "host/worker/quota/time_slice.h"
#include "proto/worker_bodies.h"

static CUresult expect_stack(struct vgpu_job *job, CUfunction function)
{
    const struct vgpu_handle *handle = vgpu_function_find(job, function);
    return handle && handle->layout
               ? vgpu_overhead_expect_stack(job, job->stream_context, handle->layout->stack_bytes)
               : CUDA_SUCCESS;
}

CUresult vgpu_serve_cuLaunchKernel(struct vgpu_job *job, CUfunction f, unsigned int gridDimX,
                                   unsigned int gridDimY, unsigned int gridDimZ,
                                   unsigned int blockDimX, unsigned int blockDimY,
                                   unsigned int blockDimZ, unsigned int sharedMemBytes,
                                   CUstream hStream, const void *arguments, size_t size, int packed)
{
    struct vgpu_driver_arguments given;
    VGPU_CUDA_TRY(vgpu_arguments_unpack(job, f, (vgpuArguments){arguments, size}, packed, &given));
    VGPU_CUDA_TRY(expect_stack(job, f));
    return VGPU_LAUNCH(job, f, hStream,
                       vgpu_driver.cuLaunchKernel(f, gridDimX, gridDimY, gridDimZ, blockDimX,
                                                  blockDimY, blockDimZ, sharedMemBytes, hStream,
                                                  given.each, given.extra));
}

CUresult vgpu_serve_cuLaunchKernelEx(struct vgpu_job *job, const CUlaunchConfig *config,
                                     CUfunction f, const void *arguments, size_t size, int packed)
{
    struct vgpu_driver_arguments given;
    VGPU_CUDA_TRY(vgpu_arguments_unpack(job, f, (vgpuArguments){arguments, size}, packed, &given));
    VGPU_CUDA_TRY(expect_stack(job, f));
    VGPU_CUDA_TRY(VGPU_LAUNCH(job, f, config ? config->hStream : NULL,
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
    VGPU_CUDA_TRY(vgpu_arguments_split(job, f, arguments, size, &each));
    VGPU_CUDA_TRY(expect_stack(job, f));
    return VGPU_LAUNCH(job, f, hStream,
                       vgpu_driver.cuLaunchCooperativeKernel(f, gridDimX, gridDimY, gridDimZ,
                                                             blockDimX, blockDimY, blockDimZ,
                                                             sharedMemBytes, hStream, each));
}

static CUresult launch_on_all(CUDA_LAUNCH_PARAMS *launches, unsigned count, unsigned flags,
                              struct vgpu_span **spans)
{
    for (unsigned i = 0; i < count; i++)
        vgpu_span_record_start(spans[i], launches[i].hStream);
    CUresult result = vgpu_driver.cuLaunchCooperativeKernelMultiDevice(launches, count, flags);
    for (unsigned i = 0; i < count; i++)
        vgpu_span_record_end(spans[i], launches[i].hStream, result);
    return result;
}

static CUresult trace_launch_on_all(struct vgpu_job *job, CUDA_LAUNCH_PARAMS *launches,
                                    unsigned count, unsigned flags)
{
    struct vgpu_span **spans = vgpu_coder_alloc(&job->coder, count, sizeof(struct vgpu_span *));
    VGPU_CUDA_TRY(job->coder.error);
    for (unsigned i = 0; i < count; i++) {
        const struct vgpu_handle *stream = vgpu_handle_of(job, VGPU_STREAM, launches[i].hStream);
        if (stream)
            spans[i] =
                vgpu_span_begin(job, launches[i].function, stream->base.context, stream->base.id);
    }
    CUresult result = VGPU_AWAY(job, launch_on_all(launches, count, flags, spans));
    for (unsigned i = 0; i < count; i++)
        vgpu_span_end(job, spans[i], result);
    return result;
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
        VGPU_CUDA_TRY(vgpu_arguments_split(job, launch->function, arguments[i].bytes,
                                           arguments[i].size, &launch->kernelParams));
    }
    struct vgpu_time_slice *slices = vgpu_coder_alloc(&job->coder, numDevices, sizeof *slices);
    VGPU_CUDA_TRY(job->coder.error);
    for (unsigned i = 0; i < numDevices; i++) {
        const struct vgpu_handle *stream =
            vgpu_handle_of(job, VGPU_STREAM, launchParamsList[i].hStream);
        slices[i] = vgpu_time_slice_take(job, stream ? stream->base.context : job->context,
                                         launchParamsList[i].hStream);
    }
    CUresult result = trace_launch_on_all(job, launchParamsList, numDevices, flags);
    for (unsigned i = 0; i < numDevices; i++)
        vgpu_time_slice_note(job, slices[i], result);
    return result;
}

CUresult vgpu_serve_cuLaunch(struct vgpu_job *job, CUfunction f)
{
    return VGPU_LAUNCH(job, f, NULL, vgpu_driver.cuLaunch(f));
}

CUresult vgpu_serve_cuLaunchGrid(struct vgpu_job *job, CUfunction f, int grid_width,
                                 int grid_height)
{
    return VGPU_LAUNCH(job, f, NULL, vgpu_driver.cuLaunchGrid(f, grid_width, grid_height));
}

CUresult vgpu_serve_cuLaunchGridAsync(struct vgpu_job *job, CUfunction f, int grid_width,
                                      int grid_height, CUstream hStream)
{
    return VGPU_LAUNCH(job, f, hStream,
                       vgpu_driver.cuLaunchGridAsync(f, grid_width, grid_height, hStream));
}
