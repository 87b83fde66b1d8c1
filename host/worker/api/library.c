/* Loading libraries, and finding their kernels. */
#include <stdlib.h>

#include "host/worker/api/image.h"
#include "host/worker/api/kernel_info.h"
#include "host/worker/core/driver_log.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/quota/overhead.h"
#include "proto/worker_bodies.h"

/* More than any device has, and little enough that the sum of a session's can't overflow. */
#define LIBRARY_BYTES_MAX (UINT64_C(1) << 42)

static CUresult load_library(struct vgpu_job *job, void *handle, const void *code,
                             const struct vgpu_jit *jit, uint64_t bytes)
{
    CUlibrary *library = handle;
    bytes = VGPU_MIN(bytes, LIBRARY_BYTES_MAX);
    VGPU_CUDA_TRY(vgpu_overhead_add_library(job, bytes));
    /* Without CU_LIBRARY_BINARY_IS_PRESERVED, the driver keeps its own copy of the image. */
    CUresult result =
        VGPU_AWAY(job, vgpu_driver.cuLibraryLoadData(library, code, jit->keys, jit->values,
                                                     jit->count, NULL, NULL, 0));
    if (result == CUDA_SUCCESS)
        result = vgpu_job_bind(job, *library);
    if (result == CUDA_SUCCESS)
        vgpu_handle_find(job, job->new_id)->library_bytes = bytes;
    else
        vgpu_overhead_remove_library(job->session, bytes);
    return result;
}

CUresult vgpu_serve_cuLibraryLoadData(struct vgpu_job *job, CUlibrary *library,
                                      unsigned int numJitOptions, vgpuJitOption *jit,
                                      const char **infoLog, const char **errorLog)
{
    return vgpu_image_load(job, load_library, library,
                           (struct vgpu_jit_call){jit, numJitOptions, infoLog, errorLog});
}

CUresult vgpu_serve_cuLibraryUnload(struct vgpu_job *job, CUlibrary library)
{
    vgpu_memory_forget_variables(job->session, job->parent);
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuLibraryUnload(library)));
    const struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_LIBRARY, job->parent);
    if (handle)
        vgpu_overhead_remove_library(job->session, handle->library_bytes);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuKernelGetFunction(struct vgpu_job *job, CUfunction *pFunc, CUkernel kernel,
                                        vgpuKernelInfo *info)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuKernelGetFunction(pFunc, kernel)));
    return vgpu_kernel_info_add(job, pFunc, info);
}

CUresult vgpu_serve_cuLibraryGetKernel(struct vgpu_job *job, CUkernel *pKernel, CUlibrary library,
                                       const char *name, vgpuKernelInfo *info, unsigned int *total)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuLibraryGetKernel(pKernel, library, name)));
    VGPU_CUDA_TRY(vgpu_job_bind(job, *pKernel));
    if (info && job->context)
        vgpu_kernel_info_read(job, job->new_id, (CUfunction)*pKernel, info);
    if (total)
        VGPU_AWAY(job, vgpu_driver.cuLibraryGetKernelCount(total, library));
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuLoadKernel(struct vgpu_job *job, CUlibrary *library, uint64_t kernel,
                                   const char *name, CUresult *found, vgpuKernelInfo *info,
                                   unsigned int *total)
{
    if (!name || !found)
        return CUDA_ERROR_INVALID_VALUE;
    const char *info_log = NULL, *error_log = NULL;
    VGPU_CUDA_TRY(vgpu_serve_cuLibraryLoadData(job, library, 0, NULL, &info_log, &error_log));
    uint64_t library_id = job->parent = job->new_id;
    CUkernel made = NULL;
    vgpu_job_expect_new(job, VGPU_KERNEL, kernel);
    *found = job->coder.error
                 ? job->coder.error
                 : vgpu_serve_cuLibraryGetKernel(job, &made, *library, name, info, total);
    if (*found != CUDA_SUCCESS)
        vgpu_driver_log_explain(job, *found);
    job->new_id = library_id;
    job->parent = 0;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuNameKernel(struct vgpu_job *job, CUkernel *kernel, CUlibrary library,
                                   const char *name, int wasDescribed)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuLibraryGetKernel(kernel, library, name)));
    VGPU_CUDA_TRY(vgpu_job_bind(job, *kernel));
    struct vgpu_layout *layout = NULL;
    if (wasDescribed)
        VGPU_AWAY(job, vgpu_function_read_layout((CUfunction)*kernel, true, &layout));
    CUresult result = vgpu_layout_give(job, job->new_id, layout);
    free(layout);
    return result;
}
