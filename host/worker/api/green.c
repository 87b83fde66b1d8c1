/* Green contexts, and the resources that they are made from. */
#include <search.h>
#include <stdlib.h>

#include "host/worker/api/kernel_trace.h"
#include "host/worker/core/completion.h"
#include "host/worker/memory/staging.h"
#include "host/worker/memory/write_back.h"
#include "host/worker/quota/overhead.h"
#include "host/worker/quota/sampler.h"
#include "proto/cuda_coders.h"
#include "proto/worker_bodies.h"

static int by_bytes(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(CUdevResource));
}

/* Nothing destroys a resource, so each distinct one is kept for good. */
void vgpu_outbound_CUdevResource(struct vgpu_coder *coder, const CUdevResource *value,
                                 vgpuResource *sent)
{
    void **tree = &VGPU_OWNER(coder, struct vgpu_job, coder)->session->green_resources;
    /* It could only point into this job's memory. */
    if (value->nextResource) {
        vgpu_coder_refuse(coder, "nextResource");
        return;
    }
    void **node = tfind(value, tree, by_bytes);
    CUdevResource *copy = node ? NULL : malloc(sizeof *copy);
    if (copy)
        node = tsearch(memcpy(copy, value, sizeof *copy), tree, by_bytes);
    if (!node) {
        free(copy);
        vgpu_coder_fail(coder, CUDA_ERROR_OUT_OF_MEMORY);
        return;
    }
    *sent = (vgpuResource){.type = value->type, .kept = *node};
    if (value->type == CU_DEV_RESOURCE_TYPE_SM)
        sent->sm = value->sm;
    if (value->type == CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG) {
        sent->queueDevice = value->wqConfig.device;
        sent->queueLimit = value->wqConfig.wqConcurrencyLimit;
        sent->queueScope = value->wqConfig.sharingScope;
    }
}

void vgpu_inbound_CUdevResource(struct vgpu_coder *coder, const vgpuResource *sent,
                                CUdevResource *value)
{
    if (sent->kept)
        memcpy(value, sent->kept, sizeof *value);
    /* A work queue's bytes are all the driver's own, so no other resource may pass for one. */
    if (sent->type == CU_DEV_RESOURCE_TYPE_WORKQUEUE && value->type != sent->type)
        vgpu_coder_fail(coder, CUDA_ERROR_INVALID_VALUE);
    value->type = sent->type;
    if (sent->type == CU_DEV_RESOURCE_TYPE_SM)
        value->sm = sent->sm;
    if (sent->type == CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG)
        value->wqConfig =
            (CUdevWorkqueueConfigResource){sent->queueDevice, sent->queueLimit, sent->queueScope};
}

static CUresult create(struct vgpu_job *job, CUgreenCtx *phCtx, CUdevResourceDesc desc,
                       CUdevice dev, unsigned int flags, uint64_t context)
{
    uint64_t green = job->new_id;
    if (!vgpu_id_is(context, VGPU_CONTEXT) || vgpu_handle_find(job, context) ||
        !vgpu_context_primary(job, dev))
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuGreenCtxCreate(phCtx, desc, dev, flags)));
    CUcontext real;
    job->new_id = context;
    job->parent = vgpu_context_primary(job, dev);
    CUresult result = vgpu_driver.cuCtxFromGreenCtx(&real, *phCtx);
    if (result == CUDA_SUCCESS)
        result = vgpu_context_activate(job, real, dev, false);
    if (result != CUDA_SUCCESS) {
        vgpu_context_deactivate(job, context);
        vgpu_objects_remove(&job->session->objects, context);
        VGPU_AWAY(job, vgpu_driver.cuGreenCtxDestroy(*phCtx));
    }
    job->new_id = green;
    job->parent = context;
    return result;
}

CUresult vgpu_serve_cuGreenCtxCreate(struct vgpu_job *job, CUgreenCtx *phCtx,
                                     CUdevResourceDesc desc, CUdevice dev, unsigned int flags,
                                     uint64_t context)
{
    struct vgpu_charge *charge;
    VGPU_CUDA_TRY(vgpu_overhead_open(job, dev, true, &charge));
    CUresult result = create(job, phCtx, desc, dev, flags, context);
    vgpu_overhead_attach(job, result == CUDA_SUCCESS ? context : 0, charge);
    return result;
}

/* The driver would not destroy what the worker made in a green context. */
static void destroy_own_objects(struct vgpu_job *job, struct vgpu_context *context)
{
    vgpu_staging_reclaim(job, context);
    vgpu_event_pool_trim(context->events, 0);
    for (size_t i = 0; i < VGPU_LANE_MAX; i++) {
        if (context->lane_streams[i].real)
            vgpu_driver.cuStreamDestroy(context->lane_streams[i].real);
        context->lane_streams[i].real = NULL;
    }
    vgpu_own_streams_fini(&context->own_streams);
    context->is_set_up = false;
}

CUresult vgpu_serve_cuGreenCtxDestroy(struct vgpu_job *job, CUgreenCtx hCtx)
{
    const struct vgpu_handle *green = vgpu_handle_find(job, job->parent);
    uint64_t id = green ? green->base.parent : 0;
    struct vgpu_context *context;
    VGPU_CUDA_TRY(vgpu_context_enter(job, id, &context));
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_AWAY(job, vgpu_driver.cuCtxSynchronize());
    vgpu_write_back_all(job);
    vgpu_kernel_trace_drain_context(job, id);
    vgpu_sampler_drain_context(job, id);
    vgpu_sampler_forget_context(job->session, id);
    VGPU_CUDA_TRY(vgpu_context_enter(job, id, &context));
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    void *pages = context->is_set_up ? context->pages : NULL;
    destroy_own_objects(job, context);
    vgpu_job_doom(job, id, true);
    if (pages)
        VGPU_AWAY(job, vgpu_driver.cuMemHostUnregister(pages));
    vgpu_context_bind(job, 0);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuGreenCtxDestroy(hCtx));
    if (result == CUDA_SUCCESS)
        vgpu_context_deactivate(job, id);
    vgpu_job_unbind(job, id, result);
    return result;
}
