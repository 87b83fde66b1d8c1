/* Each device's primary context. */
#include "host/softgpu/driver/context.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/settings.h"

static CUresult find_primary(CUdevice device, struct soft_context **context)
{
    static struct soft_context *primaries[SOFT_DEVICES_MAX];
    SOFT_TRY(soft_check_device(device));
    if (!primaries[device])
        primaries[device] = soft_context_create(device);
    *context = primaries[device];
    if (!*context)
        return CUDA_ERROR_OUT_OF_MEMORY;
    (*context)->primary = true;
    return CUDA_SUCCESS;
}

static void reset(struct soft_context *context)
{
    context->flags = 0;
    soft_context_deactivate(context);
}

CUresult soft_primary_retain(CUdevice device, struct soft_context **context)
{
    SOFT_TRY(find_primary(device, context));
    SOFT_TRY(soft_context_activate(*context));
    (*context)->users++;
    return CUDA_SUCCESS;
}

CUresult soft_primary_release(CUdevice device)
{
    struct soft_context *context;
    SOFT_TRY(find_primary(device, &context));
    if (context->users == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--context->users == 0)
        reset(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(pctx);
    struct soft_context *context;
    SOFT_TRY(soft_primary_retain(dev, &context));
    *pctx = context->handle;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    SOFT_ENTER();
    return soft_primary_release(dev);
}

/* Those who retained it still have to release it. */
CUresult cuDevicePrimaryCtxReset(CUdevice dev)
{
    SOFT_ENTER();
    struct soft_context *context;
    SOFT_TRY(find_primary(dev, &context));
    reset(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice dev, unsigned int flags)
{
    SOFT_ENTER();
    struct soft_context *context;
    SOFT_TRY(find_primary(dev, &context));
    SOFT_REQUIRE(soft_context_flags_valid(flags));
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned int *flags, int *active)
{
    SOFT_ENTER();
    struct soft_context *context;
    SOFT_TRY(find_primary(dev, &context));
    SOFT_REQUIRE(flags && active);
    *flags = context->flags;
    *active = context->active;
    return CUDA_SUCCESS;
}
