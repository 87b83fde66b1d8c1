/* All of a library's kernels, or a module's functions, in one reply. */
#include "host/worker/api/kernel_info.h"
#include "host/worker/core/driver_log.h"
#include "proto/worker_bodies.h"

enum {
    /* Generous bounds on what a kernel takes in a reply, beside its name. */
    KERNEL_BYTES = 512,
    PARAMETER_BYTES = 16,
};

struct names {
    const char **each; /* in the job's arena, since another thread may unload the driver's */
    unsigned count;
};

static CUresult list_names(struct vgpu_coder *coder, CUlibrary library, CUmodule module,
                           struct names *names)
{
    VGPU_CUDA_TRY(library ? vgpu_driver.cuLibraryGetKernelCount(&names->count, library)
                          : vgpu_driver.cuModuleGetFunctionCount(&names->count, module));
    CUfunction *all = vgpu_coder_alloc(coder, names->count, sizeof(CUfunction));
    names->each = vgpu_coder_alloc(coder, names->count, sizeof *names->each);
    if (!all || !names->each || !names->count)
        return coder->error;
    VGPU_CUDA_TRY(
        library ? vgpu_driver.cuLibraryEnumerateKernels((CUkernel *)all, names->count, library)
                : vgpu_driver.cuModuleEnumerateFunctions(all, names->count, module));
    for (unsigned i = 0; i < names->count; i++) {
        const char *name;
        VGPU_CUDA_TRY(library ? vgpu_driver.cuKernelGetName(&name, (CUkernel)all[i])
                              : vgpu_driver.cuFuncGetName(&name, all[i]));
        char *copy = vgpu_coder_alloc(coder, strlen(name) + 1, 1);
        if (!copy)
            return coder->error;
        names->each[i] = memcpy(copy, name, strlen(name) + 1);
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuListKernels(struct vgpu_job *job, CUlibrary library, const char **names,
                                    size_t *size)
{
    if (!library || !names || !size)
        return CUDA_ERROR_INVALID_VALUE;
    struct names listed = {0};
    VGPU_CUDA_TRY(VGPU_AWAY(job, list_names(&job->coder, library, NULL, &listed)));
    for (unsigned i = 0; i < listed.count; i++)
        *size += strlen(listed.each[i]) + 1;
    char *next = vgpu_coder_alloc(&job->coder, *size, 1);
    *names = next;
    for (unsigned i = 0; next && i < listed.count; i++)
        next = stpcpy(next, listed.each[i]) + 1;
    return job->coder.error;
}

/* As the program's own lookup would. */
static CUresult describe(struct vgpu_job *job, CUlibrary library, CUmodule module,
                         vgpuNamedKernel *kernel)
{
    CUfunction code = NULL;
    VGPU_CUDA_TRY(VGPU_AWAY(
        job, library ? vgpu_driver.cuLibraryGetKernel((CUkernel *)&code, library, kernel->name)
                     : vgpu_driver.cuModuleGetFunction(&code, module, kernel->name)));
    uint64_t id = library ? 0 : vgpu_pack_handle(&job->coder, VGPU_FUNCTION, code);
    return library || id ? vgpu_kernel_info_read(job, id, code, &kernel->info) : job->coder.error;
}

CUresult vgpu_serve_vgpuDescribeKernels(struct vgpu_job *job, CUlibrary library, CUmodule module,
                                        const vgpuNamedKernel **kernels, unsigned int *count)
{
    if (!library == !module || !kernels || !count)
        return CUDA_ERROR_INVALID_VALUE;
    struct names listed = {0};
    VGPU_CUDA_TRY(VGPU_AWAY(job, list_names(&job->coder, library, module, &listed)));
    vgpuNamedKernel *next = vgpu_coder_alloc(&job->coder, listed.count, sizeof *next);
    *kernels = next;
    size_t bytes = 0;
    vgpu_driver_log_mute();
    for (unsigned i = 0; next && i < listed.count && bytes < VGPU_MESSAGE_MAX / 2; i++) {
        next[*count].name = listed.each[i];
        CUresult result = describe(job, library, module, &next[*count]);
        if (result == CUDA_ERROR_OUT_OF_MEMORY || !vgpu_handle_find(job, job->parent))
            break;
        if (result == CUDA_SUCCESS)
            bytes += KERNEL_BYTES + strlen(listed.each[i]) +
                     (size_t)next[(*count)++].info.count * PARAMETER_BYTES;
    }
    vgpu_driver_log_unmute(job);
    return job->coder.error;
}
