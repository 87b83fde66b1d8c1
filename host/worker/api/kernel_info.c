#include "host/worker/api/kernel_info.h"

#include <stdlib.h>

#include "host/worker/core/context.h"
#include "proto/worker_bodies.h"

/* The driver ends the list of parameters with CUDA_ERROR_INVALID_VALUE. */
static CUresult read_layout(CUfunction function, struct vgpu_layout **out)
{
    size_t offset, size;
    unsigned count = 0;
    CUresult result;
    while ((result = vgpu_driver.cuFuncGetParamInfo(function, count, &offset, &size)) == 0)
        count++;
    if (result != CUDA_ERROR_INVALID_VALUE)
        return result;
    struct vgpu_layout *layout = malloc(sizeof *layout + count * sizeof(vgpuParameter));
    if (!layout)
        return CUDA_ERROR_OUT_OF_MEMORY;
    int stack_bytes = 0;
    vgpu_driver.cuFuncGetAttribute(&stack_bytes, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function);
    layout->stack_bytes = (unsigned)stack_bytes;
    layout->count = count;
    for (unsigned i = 0; i < count; i++) {
        result = vgpu_driver.cuFuncGetParamInfo(function, i, &offset, &size);
        if (result != CUDA_SUCCESS) {
            free(layout);
            return result;
        }
        layout->parameters[i] = (vgpuParameter){(unsigned)offset, (unsigned)size};
    }
    *out = layout;
    return CUDA_SUCCESS;
}

static bool has_attribute(CUfunction function, CUfunction_attribute attribute)
{
    int value = 0;
    return vgpu_driver.cuFuncGetAttribute(&value, attribute, function) == CUDA_SUCCESS && value;
}

CUresult vgpu_function_describe(CUfunction function, bool is_kernel, struct vgpu_layout **layout,
                                vgpuKernelInfo *limits)
{
    if (is_kernel)
        VGPU_CUDA_TRY(vgpu_driver.cuKernelGetFunction(&function, (CUkernel)function));
    VGPU_CUDA_TRY(vgpu_driver.cuFuncGetAttribute(
        &limits->maxThreads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
    VGPU_CUDA_TRY(vgpu_driver.cuFuncGetAttribute(
        &limits->maxDynamicShared, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function));
    limits->needsCluster = has_attribute(function, CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET) ||
                           has_attribute(function, CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH);
    CUresult result = read_layout(function, layout);
    return result == CUDA_ERROR_NOT_SUPPORTED ? CUDA_SUCCESS : result;
}

CUresult vgpu_kernel_info_read(struct vgpu_job *job, uint64_t id, CUfunction function,
                               vgpuKernelInfo *out)
{
    struct vgpu_layout *layout = NULL;
    vgpuKernelInfo found = {0};
    VGPU_CUDA_TRY(VGPU_AWAY(
        job, vgpu_function_describe(function, vgpu_id_kind(id) == VGPU_KERNEL, &layout, &found)));
    struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_FUNCTION, id);
    if (!handle) {
        free(layout);
        return CUDA_ERROR_INVALID_HANDLE;
    }
    if (layout) {
        free(handle->layout);
        handle->layout = layout;
        found.count = layout->count;
        found.parameters = layout->parameters;
    }
    *out = found;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuDescribeFunction(struct vgpu_job *job, CUfunction function, CUstream stream,
                                         const vgpuParameter **parameters, unsigned int *count,
                                         int *maxThreads, int *maxDynamicShared, int *needsCluster)
{
    (void)stream;
    if (!function || !parameters || !count || !maxThreads || !maxDynamicShared || !needsCluster)
        return CUDA_ERROR_INVALID_VALUE;
    /* A kernel has no context of its own, and runs in its stream's. */
    if (vgpu_id_kind(job->function) == VGPU_KERNEL)
        vgpu_context_bind(job, job->stream_context);
    vgpuKernelInfo info;
    VGPU_CUDA_TRY(vgpu_kernel_info_read(job, job->function, function, &info));
    *parameters = info.parameters;
    *count = info.count;
    *maxThreads = info.maxThreads;
    *maxDynamicShared = info.maxDynamicShared;
    *needsCluster = info.needsCluster;
    return CUDA_SUCCESS;
}

CUresult vgpu_kernel_info_add(struct vgpu_job *job, const CUfunction *function,
                              vgpuKernelInfo *info)
{
    if (function && info)
        vgpu_kernel_info_read(job, vgpu_pack_handle(&job->coder, VGPU_FUNCTION, *function),
                              *function, info);
    return CUDA_SUCCESS;
}

static CUresult read_attributes(CUfunction function, CUkernel kernel, CUdevice device,
                                vgpuAttributes *all)
{
    for (CUfunction_attribute i = 0; all && i < CU_FUNC_ATTRIBUTE_MAX; i++) {
        CUresult result = kernel
                              ? vgpu_driver.cuKernelGetAttribute(&all->values[i], i, kernel, device)
                              : vgpu_driver.cuFuncGetAttribute(&all->values[i], i, function);
        if (result != CUDA_SUCCESS && i == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
            return result;
        all->answered[i] = result == CUDA_SUCCESS;
    }
    return CUDA_SUCCESS;
}

_Static_assert((int)CU_FUNC_ATTRIBUTE_MAX <= (int)VGPU_FUNCTION_ATTRIBUTE_MAX, "they all fit");

CUresult vgpu_serve_vgpuFunctionAttributes(struct vgpu_job *job, CUfunction function,
                                           vgpuAttributes *attributes)
{
    return VGPU_AWAY(job, read_attributes(function, NULL, 0, attributes));
}

CUresult vgpu_serve_vgpuKernelAttributes(struct vgpu_job *job, CUkernel kernel, CUdevice device,
                                         vgpuAttributes *attributes)
{
    return VGPU_AWAY(job, read_attributes(NULL, kernel, device, attributes));
}
