/* The calls that create, destroy and synchronize contexts. */
#include "host/worker/core/context.h"
#include "host/worker/quota/overhead.h"
#include "proto/worker_bodies.h"

CUresult vgpu_serve_cuDevicePrimaryCtxRetain(struct vgpu_job *job, CUdevice dev, uint64_t id,
                                             unsigned int *flags)
{
    if (vgpu_id_kind(id) != VGPU_CONTEXT)
        return CUDA_ERROR_INVALID_VALUE;
    CUcontext real;
    int active;
    struct vgpu_charge *charge = NULL;
    const struct vgpu_context *known = vgpu_context_find(job, id);
    if (known && (known->device != dev || !known->is_primary))
        return CUDA_ERROR_INVALID_VALUE;
    if (!known)
        VGPU_CUDA_TRY(vgpu_overhead_open(job, dev, false, &charge));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuDevicePrimaryCtxRetain(&real, dev));
    job->new_id = id;
    if (result == CUDA_SUCCESS) {
        result = vgpu_driver.cuDevicePrimaryCtxGetState(dev, flags, &active);
        if (result == CUDA_SUCCESS)
            result = vgpu_context_activate(job, real, dev, true);
        if (result != CUDA_SUCCESS)
            VGPU_AWAY(job, vgpu_driver.cuDevicePrimaryCtxRelease(dev));
    }
    vgpu_overhead_attach(job, id, charge);
    return result;
}

/* A release or a reset. The driver keeps the reference count, so it is asked what became of the
 * context. */
static CUresult release_primary(struct vgpu_job *job, CUdevice device, bool resets, bool is_last,
                                unsigned *flags, int *active)
{
    if (!flags || !active)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t id = vgpu_context_primary(job, device);
    if (is_last)
        vgpu_context_begin_destroy(job, id);
    CUresult result = VGPU_AWAY(job, resets ? vgpu_driver.cuDevicePrimaryCtxReset(device)
                                            : vgpu_driver.cuDevicePrimaryCtxRelease(device));
    if (result == CUDA_SUCCESS)
        result = vgpu_driver.cuDevicePrimaryCtxGetState(device, flags, active);
    if (result == CUDA_SUCCESS && (resets || !*active)) {
        *active = false;
        vgpu_context_deactivate(job, id);
    }
    vgpu_context_end_destroy(job, id);
    return result;
}

CUresult vgpu_serve_cuDevicePrimaryCtxRelease(struct vgpu_job *job, CUdevice dev, int last,
                                              unsigned int *flags, int *active)
{
    return release_primary(job, dev, false, last, flags, active);
}

CUresult vgpu_serve_cuDevicePrimaryCtxReset(struct vgpu_job *job, CUdevice dev, unsigned int *flags,
                                            int *active)
{
    return release_primary(job, dev, true, true, flags, active);
}

CUresult vgpu_serve_cuDevicePrimaryCtxSetFlags(struct vgpu_job *job, CUdevice dev,
                                               unsigned int flags, unsigned int *taken)
{
    int active;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuDevicePrimaryCtxSetFlags(dev, flags)));
    return vgpu_driver.cuDevicePrimaryCtxGetState(dev, taken, &active);
}

CUresult vgpu_serve_cuCtxCreate(struct vgpu_job *job, CUcontext *pctx,
                                CUctxCreateParams *ctxCreateParams, unsigned int flags,
                                CUdevice dev)
{
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(vgpu_overhead_open(job, dev, false, &charge));
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuCtxCreate(pctx, ctxCreateParams, flags, dev));
    if (result == CUDA_SUCCESS) {
        /* The stub keeps each thread's stack of contexts; here there is only ever the top. */
        CUcontext pushed;
        vgpu_driver.cuCtxPopCurrent(&pushed);
        result = vgpu_context_activate(job, *pctx, dev, false);
        if (result != CUDA_SUCCESS) {
            vgpu_objects_remove(&job->session->objects, job->new_id);
            VGPU_AWAY(job, vgpu_driver.cuCtxDestroy(*pctx));
            job->session->contexts.epoch++;
        }
    }
    vgpu_overhead_attach(job, job->new_id, charge);
    return result;
}

CUresult vgpu_serve_cuCtxDestroy(struct vgpu_job *job, CUcontext ctx)
{
    vgpu_context_begin_destroy(job, job->parent);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuCtxDestroy(ctx));
    if (result == CUDA_SUCCESS)
        vgpu_context_deactivate(job, job->parent);
    else
        vgpu_context_end_destroy(job, job->parent);
    return result;
}

/* Drivers before 13.0 can only synchronize the current context. */
CUresult vgpu_serve_cuCtxSynchronize(struct vgpu_job *job, CUcontext ctx)
{
    if (ctx)
        job->stream_context = job->parent;
    vgpu_context_bind(job, job->stream_context);
    return VGPU_AWAY(job, vgpu_driver.cuCtxSynchronize());
}
