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

CUresult vgpu_function_read_layout(CUfunction function, bool is_kernel, struct vgpu_layout **layout)
{
    if (is_kernel)
        VGPU_CUDA_TRY(vgpu_driver.cuKernelGetFunction(&function, (CUkernel)function));
    CUresult result = read_layout(function, layout);
    return result == CUDA_ERROR_NOT_SUPPORTED ? CUDA_SUCCESS : result;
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

/* FNV-1a. With a driver that gives no names, all are alike. */
static unsigned hash_name(CUfunction function)
{
    const char *name = "";
    uint32_t hash = 2166136261U;
    vgpu_driver.cuFuncGetName(&name, function);
    for (; name && *name; name++)
        hash = (hash ^ (unsigned char)*name) * 16777619U;
    return hash;
}

/* `*code` becomes a kernel's function. That decides a launch, since its settings override the
 * kernel's. */
static CUresult describe(CUfunction *code, bool is_kernel, struct vgpu_layout **layout,
                         vgpuKernelInfo *info)
{
    CUkernel kernel = is_kernel ? (CUkernel)*code : NULL;
    if (kernel)
        VGPU_CUDA_TRY(vgpu_driver.cuKernelGetFunction(code, kernel));
    VGPU_CUDA_TRY(read_attributes(*code, NULL, 0, &info->attributes));
    const int *values = info->attributes.values;
    info->maxThreads = values[CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK];
    info->maxDynamicShared = values[CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES];
    info->needsCluster = values[CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET] ||
                         values[CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH];
    info->nameHash = hash_name(*code);
    CUdevice device;
    if (kernel) {
        VGPU_CUDA_TRY(vgpu_driver.cuCtxGetDevice(&device));
        VGPU_CUDA_TRY(read_attributes(NULL, kernel, device, &info->attributes));
    }
    return vgpu_function_read_layout(*code, false, layout);
}

static struct vgpu_layout *copy_layout(void *room, const struct vgpu_layout *layout)
{
    return room ? memcpy(room, layout, vgpu_layout_size(layout)) : NULL;
}

CUresult vgpu_layout_give(struct vgpu_job *job, uint64_t id, const struct vgpu_layout *layout)
{
    struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_FUNCTION, id);
    if (!handle || !layout)
        return CUDA_SUCCESS;
    struct vgpu_layout *copy = copy_layout(malloc(vgpu_layout_size(layout)), layout);
    if (!copy)
        return CUDA_ERROR_OUT_OF_MEMORY;
    free(handle->layout);
    handle->layout = copy;
    return CUDA_SUCCESS;
}

static CUresult keep_layout(struct vgpu_job *job, uint64_t id, const struct vgpu_layout *layout,
                            vgpuKernelInfo *info)
{
    VGPU_CUDA_TRY(vgpu_layout_give(job, id, layout));
    VGPU_CUDA_TRY(vgpu_layout_give(job, info->function, layout));
    const struct vgpu_layout *sent =
        copy_layout(vgpu_coder_alloc(&job->coder, vgpu_layout_size(layout), 1), layout);
    if (!sent)
        return job->coder.error;
    info->count = sent->count;
    info->parameters = sent->parameters;
    return CUDA_SUCCESS;
}

CUresult vgpu_kernel_info_read(struct vgpu_job *job, uint64_t id, CUfunction code,
                               vgpuKernelInfo *out)
{
    struct vgpu_layout *layout = NULL;
    vgpuKernelInfo found = {0};
    bool is_kernel = !id || vgpu_id_kind(id) == VGPU_KERNEL;
    VGPU_CUDA_TRY(VGPU_AWAY(job, describe(&code, is_kernel, &layout, &found)));
    CUresult result = CUDA_SUCCESS;
    if (id && !vgpu_handle_find_as(job, VGPU_FUNCTION, id))
        result = CUDA_ERROR_INVALID_HANDLE;
    else if (!is_kernel)
        found.function = id;
    else if (job->stream_context == job->context)
        found.function = vgpu_pack_handle(&job->coder, VGPU_FUNCTION, code);
    if (result == CUDA_SUCCESS && layout)
        result = keep_layout(job, id, layout, &found);
    free(layout);
    if (result == CUDA_SUCCESS)
        *out = found;
    return result;
}

CUresult vgpu_serve_vgpuDescribeFunction(struct vgpu_job *job, CUfunction function, CUstream stream,
                                         vgpuKernelInfo *info)
{
    (void)stream;
    if (!function || !info)
        return CUDA_ERROR_INVALID_VALUE;
    /* A kernel has no context of its own, and runs in its stream's. */
    if (vgpu_id_kind(job->function) == VGPU_KERNEL)
        vgpu_context_bind(job, job->stream_context);
    return vgpu_kernel_info_read(job, job->function, function, info);
}

CUresult vgpu_kernel_info_add(struct vgpu_job *job, const CUfunction *function,
                              vgpuKernelInfo *info)
{
    if (function && info)
        vgpu_kernel_info_read(job, vgpu_pack_handle(&job->coder, VGPU_FUNCTION, *function),
                              *function, info);
    return CUDA_SUCCESS;
}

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
