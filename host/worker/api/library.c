/* Loading libraries, and finding their kernels. */
#include "host/worker/api/image.h"
#include "host/worker/api/kernel_info.h"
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
                                       const char *name, vgpuKernelInfo *info)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuLibraryGetKernel(pKernel, library, name)));
    VGPU_CUDA_TRY(vgpu_job_bind(job, *pKernel));
    if (info && job->context)
        vgpu_kernel_info_read(job, job->new_id, (CUfunction)*pKernel, info);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuNameKernel(struct vgpu_job *job, CUkernel *kernel, CUlibrary library,
                                   const char *name)
{
    return VGPU_AWAY(job, vgpu_driver.cuLibraryGetKernel(kernel, library, name));
}

static CUresult list_kernels(struct vgpu_coder *coder, CUlibrary library, const char **names,
                             size_t *size)
{
    unsigned count;
    VGPU_CUDA_TRY(vgpu_driver.cuLibraryGetKernelCount(&count, library));
    CUkernel *kernels = vgpu_coder_alloc(coder, count, sizeof *kernels);
    const char **each = vgpu_coder_alloc(coder, count, sizeof *each);
    if (!kernels || !each)
        return coder->error;
    if (count)
        VGPU_CUDA_TRY(vgpu_driver.cuLibraryEnumerateKernels(kernels, count, library));
    for (unsigned i = 0; i < count; i++) {
        VGPU_CUDA_TRY(vgpu_driver.cuKernelGetName(&each[i], kernels[i]));
        *size += strlen(each[i]) + 1;
    }
    char *next = vgpu_coder_alloc(coder, *size, 1);
    *names = next;
    for (unsigned i = 0; next && i < count; i++)
        next = stpcpy(next, each[i]) + 1;
    return coder->error;
}

CUresult vgpu_serve_vgpuListKernels(struct vgpu_job *job, CUlibrary library, const char **names,
                                    size_t *size)
{
    if (!names || !size)
        return CUDA_ERROR_INVALID_VALUE;
    return VGPU_AWAY(job, list_kernels(&job->coder, library, names, size));
}
