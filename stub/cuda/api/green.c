/* Green contexts, and the resources that they are made from. Each green context is the child of a
 * context that stands for it, and that is the child of the device's primary one. */
#include "proto/cuda_coders.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/object.h"

/* The program gets the id of the worker's copy in place of the driver's private bytes. */

void vgpu_inbound_CUdevResource(struct vgpu_coder *coder, const vgpuResource *sent,
                                CUdevResource *value)
{
    uint64_t id = vgpu_id_of(sent->kept);
    memset(value, 0, sizeof *value);
    value->type = sent->type;
    if (sent->type == CU_DEV_RESOURCE_TYPE_SM)
        value->sm = sent->sm;
    if (sent->type == CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG)
        value->wqConfig = (CUdevWorkqueueConfigResource){
            vgpu_unpack_device(coder, sent->queueDevice), sent->queueLimit, sent->queueScope};
    memcpy(value->_internal_padding, &id, sizeof id);
}

void vgpu_outbound_CUdevResource(struct vgpu_coder *coder, const CUdevResource *value,
                                 vgpuResource *sent)
{
    uint64_t id;
    memcpy(&id, value->_internal_padding, sizeof id);
    if (id && !vgpu_item_find(VGPU_RESOURCE, id))
        vgpu_coder_fail(coder, CUDA_ERROR_INVALID_VALUE);
    if (value->nextResource)
        vgpu_coder_refuse(coder, "nextResource");
    *sent = (vgpuResource){.type = value->type, .kept = vgpu_handle_for(id)};
    if (value->type == CU_DEV_RESOURCE_TYPE_SM)
        sent->sm = value->sm;
    if (value->type == CU_DEV_RESOURCE_TYPE_WORKQUEUE_CONFIG) {
        sent->queueDevice = vgpu_pack_device(coder, value->wqConfig.device);
        sent->queueLimit = value->wqConfig.wqConcurrencyLimit;
        sent->queueScope = value->wqConfig.sharingScope;
    }
}

static CUresult create(struct vgpu_call *call, CUgreenCtx *out, CUdevResourceDesc resources,
                       CUdevice device, unsigned flags, CUcontext primary)
{
    struct vgpu_item *context = vgpu_item_create(call, VGPU_CONTEXT, vgpu_id_of(primary));
    if (!context)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint64_t id = context->base.id;
    struct vgpu_item *green = vgpu_item_create(call, VGPU_GREEN, id);
    CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
    if (green) {
        context->context.device = device;
        context->context.green = green->base.id;
        context->context.is_active = true;
        result = vgpu_item_created(
            green, out,
            vgpu_wait_cuGreenCtxCreate(call, green->base.id, resources, device, flags, id));
    }
    if (result != CUDA_SUCCESS)
        vgpu_item_destroy(id);
    return result;
}

/* The driver retains the primary context too, but would not tell either side when it came or went.
 */
CUresult vgpu_cuGreenCtxCreate(struct vgpu_call *call, CUgreenCtx *phCtx, CUdevResourceDesc desc,
                               CUdevice dev, unsigned int flags)
{
    if (!phCtx || !vgpu_item_find(VGPU_RESOURCE_SET, vgpu_id_of(desc)))
        return CUDA_ERROR_INVALID_VALUE;
    CUcontext primary;
    VGPU_CUDA_TRY(vgpu_cuDevicePrimaryCtxRetain(call, &primary, dev));
    CUresult result = create(call, phCtx, desc, dev, flags, primary);
    if (result != CUDA_SUCCESS)
        vgpu_cuDevicePrimaryCtxRelease(call, dev);
    return result;
}

static CUresult context_of(CUgreenCtx handle, struct vgpu_item **context)
{
    const struct vgpu_item *green = vgpu_item_find(VGPU_GREEN, vgpu_id_of(handle));
    *context = green ? vgpu_item_find(VGPU_CONTEXT, green->base.parent) : NULL;
    return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult vgpu_cuGreenCtxDestroy(struct vgpu_call *call, CUgreenCtx hCtx)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(context_of(hCtx, &context));
    CUdevice device = context->context.device;
    VGPU_CUDA_TRY(vgpu_wait_cuGreenCtxDestroy(call, hCtx));
    vgpu_item_destroy(context->base.id);
    return vgpu_cuDevicePrimaryCtxRelease(call, device);
}

CUresult vgpu_cuCtxFromGreenCtx(struct vgpu_call *call, CUcontext *pContext, CUgreenCtx hCtx)
{
    (void)call;
    struct vgpu_item *context;
    VGPU_CUDA_TRY(context_of(hCtx, &context));
    return VGPU_ANSWER(pContext, vgpu_handle_for(context->base.id));
}

CUresult vgpu_cuGreenCtxStreamCreate(struct vgpu_call *call, CUstream *phStream,
                                     CUgreenCtx greenCtx, unsigned int flags, int priority)
{
    struct vgpu_item *context;
    VGPU_CUDA_TRY(context_of(greenCtx, &context));
    if (!phStream)
        return CUDA_ERROR_INVALID_VALUE;
    call->host = vgpu_host_of(context->base.id);
    struct vgpu_item *item = vgpu_item_create(call, VGPU_STREAM, vgpu_id_of(greenCtx));
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    item->stream.flags = flags;
    return vgpu_item_created(
        item, phStream,
        vgpu_wait_cuGreenCtxStreamCreate(call, item->base.id, greenCtx, flags, priority));
}
