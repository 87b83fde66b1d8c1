/* Loading modules, and finding their functions. */
#include "host/worker/api/image.h"
#include "host/worker/api/kernel_info.h"
#include "host/worker/core/context.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/quota/quota.h"
#include "proto/worker_bodies.h"

static CUresult load_module(struct vgpu_job *job, void *handle, const void *code,
                            const struct vgpu_jit *jit, uint64_t bytes)
{
    CUmodule *module = handle;
    CUdevice device;
    struct vgpu_charge *charge;
    if (!module)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_context_device(job, job->context, &device));
    VGPU_CUDA_TRY(vgpu_charge_open(job, device, bytes, &charge));
    CUresult result = VGPU_AWAY(
        job, vgpu_driver.cuModuleLoadDataEx(module, code, jit->count, jit->keys, jit->values));
    /* The estimate may have missed some of its variables. */
    uint64_t excess = result ? 0 : vgpu_quota_read_meter(job);
    if (excess) {
        VGPU_AWAY(job, vgpu_driver.cuModuleUnload(*module));
        vgpu_quota_read_meter(job);
        result = vgpu_quota_refuse(job, device, vgpu_bytes_sum(bytes, excess));
    }
    return vgpu_handle_charge(job, result, VGPU_MODULE, *module, charge);
}

CUresult vgpu_serve_cuModuleLoadDataEx(struct vgpu_job *job, CUmodule *module,
                                       unsigned int numOptions, vgpuJitOption *jit,
                                       const char **infoLog, const char **errorLog)
{
    CUresult result = vgpu_image_load(job, load_module, module,
                                      (struct vgpu_jit_call){jit, numOptions, infoLog, errorLog});
    if (result != CUDA_SUCCESS && module)
        *module = NULL;
    return result;
}

CUresult vgpu_serve_cuModuleGetFunction(struct vgpu_job *job, CUfunction *hfunc, CUmodule hmod,
                                        const char *name, vgpuKernelInfo *info, unsigned int *total)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuModuleGetFunction(hfunc, hmod, name)));
    if (total)
        VGPU_AWAY(job, vgpu_driver.cuModuleGetFunctionCount(total, hmod));
    return vgpu_kernel_info_add(job, hfunc, info);
}

CUresult vgpu_serve_cuModuleUnload(struct vgpu_job *job, CUmodule hmod)
{
    vgpu_memory_forget_variables(job->session, job->parent);
    return VGPU_AWAY(job, vgpu_driver.cuModuleUnload(hmod));
}
