/* Contexts: each thread's stack of them, and the state of each device's primary one. */
#include "proto/stub_bodies.h"
#include "stub/cuda/api/device.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/storage.h"

/* A context comes to life or dies in several steps, here and on the host. This keeps them in the
 * same order on both. It is recursive, because a destructor in a context's storage may call CUDA.
 */
static pthread_mutex_t lifecycle = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

static CUresult find_primary(CUdevice ordinal, struct vgpu_item **primary)
{
    const struct vgpu_device *device;
    VGPU_CUDA_TRY(vgpu_device_find(ordinal, &device));
    *primary = vgpu_item_find(VGPU_CONTEXT, device->primary_context);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuDevicePrimaryCtxGetState(struct vgpu_call *call, CUdevice dev, unsigned int *flags,
                                         int *active)
{
    (void)call;
    struct vgpu_item *primary;
    VGPU_CUDA_TRY(find_primary(dev, &primary));
    VGPU_CUDA_TRY(VGPU_ANSWER(flags, primary->context.flags));
    return VGPU_ANSWER(active, primary->context.is_active);
}

CUresult vgpu_cuDevicePrimaryCtxSetFlags(struct vgpu_call *call, CUdevice dev, unsigned int flags)
{
    struct vgpu_item *primary;
    VGPU_CUDA_TRY(find_primary(dev, &primary));
    unsigned taken = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuDevicePrimaryCtxSetFlags(call, dev, flags, &taken));
    primary->context.flags = taken;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuDevicePrimaryCtxRetain(struct vgpu_call *call, CUcontext *pctx, CUdevice dev)
{
    struct vgpu_item *primary;
    VGPU_CUDA_TRY(find_primary(dev, &primary));
    if (!pctx)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&lifecycle);
    unsigned flags = primary->context.flags;
    /* Each library retains it, and one of those references is enough on the host. */
    bool is_held = primary->context.references && vgpu_context_is_sound(primary->base.id) &&
                   !vgpu_process.settings.sync &&
                   !vgpu_host_is_lost(vgpu_host_of(primary->base.id));
    primary->context.unsent_references += is_held;
    CUresult result = is_held
                          ? CUDA_SUCCESS
                          : vgpu_wait_cuDevicePrimaryCtxRetain(call, dev, primary->base.id, &flags);
    if (result == CUDA_SUCCESS) {
        primary->context.references++;
        primary->context.flags = flags;
        primary->context.is_active = true;
        *pctx = vgpu_handle_for(primary->base.id);
    }
    pthread_mutex_unlock(&lifecycle);
    return result;
}

static CUresult let_go(struct vgpu_call *call, CUdevice dev, bool resets)
{
    struct vgpu_item *primary;
    VGPU_CUDA_TRY(find_primary(dev, &primary));
    struct vgpu_context *context = &primary->context;
    unsigned flags = 0;
    int active = 0;
    pthread_mutex_lock(&lifecycle);
    if (!resets && context->unsent_references) {
        context->unsent_references--;
        context->references--;
        pthread_mutex_unlock(&lifecycle);
        return CUDA_SUCCESS;
    }
    if (context->is_active && (resets || context->references == 1)) {
        vgpu_storage_clear(primary);
        vgpu_item_retire(call, primary->base.id);
    }
    CUresult result = resets ? vgpu_wait_cuDevicePrimaryCtxReset(call, dev, &flags, &active)
                             : vgpu_wait_cuDevicePrimaryCtxRelease(
                                   call, dev, context->references <= 1, &flags, &active);
    if (result == CUDA_SUCCESS) {
        context->references -= !resets && context->references;
        context->flags = flags;
        if (!active && atomic_exchange(&context->is_active, false)) {
            vgpu_item_destroy_owned(primary->base.id);
            context->fault = CUDA_SUCCESS;
            context->staging = (struct vgpu_staging){0};
        }
    }
    pthread_mutex_unlock(&lifecycle);
    return result;
}

CUresult vgpu_cuDevicePrimaryCtxRelease(struct vgpu_call *call, CUdevice dev)
{
    return let_go(call, dev, false);
}

CUresult vgpu_cuDevicePrimaryCtxReset(struct vgpu_call *call, CUdevice dev)
{
    return let_go(call, dev, true);
}

CUresult vgpu_cuCtxCreate(struct vgpu_call *call, CUcontext *pctx,
                          CUctxCreateParams *ctxCreateParams, unsigned int flags, CUdevice dev)
{
    const struct vgpu_device *device;
    VGPU_CUDA_TRY(vgpu_device_find(dev, &device));
    if (!pctx)
        return CUDA_ERROR_INVALID_VALUE;
    call->host = device->host;
    struct vgpu_item *item = vgpu_item_create(call, VGPU_CONTEXT, 0);
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    item->context.device = dev;
    item->context.references = 1;
    item->context.is_active = true;
    CUresult result = vgpu_wait_cuCtxCreate(call, item->base.id, ctxCreateParams, flags, dev);
    VGPU_CUDA_TRY(vgpu_item_created(item, pctx, result));
    device->host->last_created = item->base.id;
    return vgpu_thread_push(call->thread, item->base.id);
}

CUresult vgpu_cuCtxCreate_v3_old(struct vgpu_call *call, CUcontext *pctx,
                                 CUexecAffinityParam *paramsArray, int numParams,
                                 unsigned int flags, CUdevice dev)
{
    CUctxCreateParams params = {paramsArray, numParams, NULL};
    return vgpu_cuCtxCreate(call, pctx, paramsArray || numParams ? &params : NULL, flags, dev);
}

CUresult vgpu_cuCtxDestroy(struct vgpu_call *call, CUcontext ctx)
{
    if (!ctx)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_item *item = vgpu_item_find(VGPU_CONTEXT, vgpu_id_of(ctx));
    if (!item || item->context.is_primary || item->context.green)
        return CUDA_ERROR_INVALID_CONTEXT;
    vgpu_storage_clear(item);
    VGPU_CUDA_TRY(vgpu_item_retire(call, item->base.id));
    VGPU_CUDA_TRY(vgpu_item_destroyed(ctx, vgpu_wait_cuCtxDestroy(call, ctx)));
    if (call->thread->current == vgpu_id_of(ctx))
        vgpu_thread_pop(call->thread);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuCtxAttach(struct vgpu_call *call, CUcontext *pctx, unsigned int flags)
{
    struct vgpu_item *current;
    VGPU_CUDA_TRY(vgpu_context_find(call, NULL, &current));
    if (flags || !pctx)
        return CUDA_ERROR_INVALID_VALUE;
    current->context.references += !current->context.is_primary;
    *pctx = vgpu_handle_for(current->base.id);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuCtxDetach(struct vgpu_call *call, CUcontext ctx)
{
    struct vgpu_item *current;
    VGPU_CUDA_TRY(vgpu_context_find(call, NULL, &current));
    if (vgpu_id_of(ctx) != current->base.id)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (current->context.is_primary || current->context.green || --current->context.references)
        return CUDA_SUCCESS;
    return vgpu_cuCtxDestroy(call, ctx);
}

CUresult vgpu_cuCtxGetCurrent(struct vgpu_call *call, CUcontext *pctx)
{
    return VGPU_ANSWER(pctx, vgpu_handle_for(call->thread->current));
}

CUresult vgpu_cuCtxSetCurrent(struct vgpu_call *call, CUcontext ctx)
{
    if (!ctx)
        vgpu_thread_pop(call->thread);
    else if (vgpu_item_find(VGPU_CONTEXT, vgpu_id_of(ctx)))
        call->thread->current = vgpu_id_of(ctx);
    else
        return CUDA_ERROR_INVALID_CONTEXT;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuCtxPushCurrent(struct vgpu_call *call, CUcontext ctx)
{
    if (!vgpu_item_find(VGPU_CONTEXT, vgpu_id_of(ctx)))
        return ctx ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_INVALID_VALUE;
    return vgpu_thread_push(call->thread, vgpu_id_of(ctx));
}

CUresult vgpu_cuCtxPopCurrent(struct vgpu_call *call, CUcontext *pctx)
{
    if (!call->thread->current)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (pctx)
        *pctx = vgpu_handle_for(call->thread->current);
    vgpu_thread_pop(call->thread);
    return CUDA_SUCCESS;
}

/* A primary context has its device even while it is not active. */
CUresult vgpu_cuCtxGetDevice(struct vgpu_call *call, CUdevice *device, CUcontext ctx)
{
    struct vgpu_item *item;
    CUresult result = vgpu_context_find(call, ctx, &item);
    return item ? VGPU_ANSWER(device, item->context.device) : result;
}

CUresult vgpu_cuCtxSetFlags(struct vgpu_call *call, unsigned int flags)
{
    struct vgpu_item *current;
    VGPU_CUDA_TRY(vgpu_context_find(call, NULL, &current));
    VGPU_CUDA_TRY(vgpu_wait_cuCtxSetFlags(call, flags));
    VGPU_CUDA_TRY(vgpu_cached_cuCtxGetFlags(call, &flags));
    current->context.flags = flags;
    return CUDA_SUCCESS;
}
