/* Green contexts and the resources that they are made from. A kernel uses one core whatever its
 * context, so a context's share of the multiprocessors is only kept and reported. */
#include <stdlib.h>

#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/event.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/thread.h"

enum {
    /* What a resource's private bytes hold. */
    DEVICE_BYTE = 0,
    SPLIT_BYTE = 1,
    /* A descriptor can't be destroyed, so it is a number that says all. */
    DESCRIPTOR_MARK = 0x5d0000,
    DESCRIPTOR_DEVICE_SHIFT = 8,
};

#define ENTER_GREEN(handle)                                                                        \
    SOFT_ENTER();                                                                                  \
    struct soft_context *green = soft_handle_find(SOFT_GREEN, (handle));                           \
    SOFT_TRY(green ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT)

/* Multiprocessors that are scheduled together, and the fewest in a group, as cuda.h lists them. */
static unsigned group_step(void)
{
    return soft_has_clusters(&soft_settings.model) ? 8 : 2;
}

static unsigned least_group(void)
{
    return soft_settings.model.setting && soft_settings.model.arch / 10 == 8 ? 4 : group_step();
}

static CUdevResource resource_of(CUdevice device, unsigned count, bool split)
{
    CUdevResource resource = {.type =
                                  count ? CU_DEV_RESOURCE_TYPE_SM : CU_DEV_RESOURCE_TYPE_INVALID,
                              .sm = {count, least_group(), group_step()}};
    resource._internal_padding[DEVICE_BYTE] = (unsigned char)device;
    resource._internal_padding[SPLIT_BYTE] = split;
    return resource;
}

static CUresult get_resource(CUdevice device, unsigned count, CUdevResource *resource,
                             CUdevResourceType type)
{
    SOFT_REQUIRE(resource);
    *resource = resource_of(device, count, false);
    return type == CU_DEV_RESOURCE_TYPE_SM ? CUDA_SUCCESS : CUDA_ERROR_INVALID_RESOURCE_TYPE;
}

static CUresult check_resource(const CUdevResource *resource)
{
    if (resource->type != CU_DEV_RESOURCE_TYPE_SM)
        return CUDA_ERROR_INVALID_RESOURCE_TYPE;
    SOFT_REQUIRE(resource->sm.smCount &&
                 resource->sm.smCount <= soft_settings.model.multiprocessors);
    return soft_check_device(resource->_internal_padding[DEVICE_BYTE]);
}

CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, CUdevResourceType type)
{
    SOFT_ENTER();
    SOFT_TRY(soft_check_device(device));
    return get_resource(device, soft_settings.model.multiprocessors, resource, type);
}

CUresult cuCtxGetDevResource(CUcontext hCtx, CUdevResource *resource, CUdevResourceType type)
{
    SOFT_ENTER();
    struct soft_context *context;
    SOFT_TRY(soft_context_find(hCtx, &context));
    return get_resource(context->owner.device, context->multiprocessors, resource, type);
}

CUresult cuGreenCtxGetDevResource(CUgreenCtx hCtx, CUdevResource *resource, CUdevResourceType type)
{
    ENTER_GREEN(hCtx);
    return get_resource(green->owner.device, green->multiprocessors, resource, type);
}

CUresult cuStreamGetDevResource(CUstream hStream, CUdevResource *resource, CUdevResourceType type)
{
    SOFT_ENTER_STREAM(stream, hStream);
    return get_resource(stream->context->owner.device, stream->context->multiprocessors, resource,
                        type);
}

CUresult cuDevSmResourceSplitByCount(CUdevResource *result, unsigned int *nbGroups,
                                     const CUdevResource *input, CUdevResource *remainder,
                                     unsigned int flags, unsigned int minCount)
{
    SOFT_ENTER();
    SOFT_REQUIRE(nbGroups && input && flags <= CU_DEV_SM_RESOURCE_SPLIT_MAX_POTENTIAL_CLUSTER_SIZE);
    SOFT_TRY(check_resource(input));
    unsigned total = input->sm.smCount;
    CUdevice device = input->_internal_padding[DEVICE_BYTE];
    SOFT_REQUIRE(minCount <= total);
    bool is_fine = flags == CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING;
    unsigned least = is_fine ? 1 : least_group();
    unsigned each =
        (unsigned)ptx_align(minCount > least ? minCount : least, is_fine ? 1 : group_step());
    if (input->_internal_padding[SPLIT_BYTE] || each > total)
        return CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;
    if (!result || *nbGroups > total / each)
        *nbGroups = total / each;
    for (unsigned i = 0; result && i < *nbGroups; i++)
        result[i] = resource_of(device, each, true);
    if (remainder)
        *remainder = resource_of(device, total - *nbGroups * each, true);
    return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *phDesc, CUdevResource *resources,
                                   unsigned int nbResources)
{
    SOFT_ENTER();
    SOFT_REQUIRE(phDesc && resources && nbResources);
    unsigned device = resources->_internal_padding[DEVICE_BYTE], total = 0;
    for (unsigned i = 0; i < nbResources; i++) {
        SOFT_TRY(check_resource(&resources[i]));
        total += resources[i].sm.smCount;
        if (resources[i]._internal_padding[DEVICE_BYTE] != device ||
            total > soft_settings.model.multiprocessors)
            return CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;
    }
    *phDesc = soft_pointer(DESCRIPTOR_MARK + (device << DESCRIPTOR_DEVICE_SHIFT) + total);
    return CUDA_SUCCESS;
}

/* Lets go of the lock. */
static void destroy(struct soft_context *green)
{
    CUdevice device = green->owner.device;
    soft_handle_close(SOFT_GREEN, green->green);
    soft_handle_close(SOFT_CONTEXT, green->handle);
    soft_context_deactivate(green);
    free(green);
    soft_primary_release(device);
}

CUresult cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc, CUdevice dev,
                          unsigned int flags)
{
    SOFT_ENTER();
    SOFT_TRY(soft_check_device(dev));
    uint64_t count = (uintptr_t)desc - DESCRIPTOR_MARK - ((uint64_t)dev << DESCRIPTOR_DEVICE_SHIFT);
    SOFT_REQUIRE(phCtx && flags == CU_GREEN_CTX_DEFAULT_STREAM && count &&
                 count <= soft_settings.model.multiprocessors);
    struct soft_context *primary;
    SOFT_TRY(soft_primary_retain(dev, &primary));
    struct soft_context *green = soft_context_create(dev);
    if (!green) {
        soft_primary_release(dev);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    green->green = soft_handle_open(SOFT_GREEN, green);
    CUresult result = green->green ? soft_context_activate(green) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        destroy(green);
        return result;
    }
    green->green_id = green->owner.id;
    green->owner = primary->owner;
    green->multiprocessors = (unsigned)count;
    *phCtx = green->green;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx hCtx)
{
    ENTER_GREEN(hCtx);
    destroy(green);
    return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *pContext, CUgreenCtx hCtx)
{
    ENTER_GREEN(hCtx);
    SOFT_REQUIRE(pContext);
    *pContext = green->handle;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxRecordEvent(CUgreenCtx hCtx, CUevent hEvent)
{
    ENTER_GREEN(hCtx);
    return soft_event_record_context(green->handle, hEvent);
}

CUresult cuGreenCtxWaitEvent(CUgreenCtx hCtx, CUevent hEvent)
{
    ENTER_GREEN(hCtx);
    return soft_event_hold_context(green->handle, hEvent);
}

CUresult cuGreenCtxStreamCreate(CUstream *phStream, CUgreenCtx greenCtx, unsigned int flags,
                                int priority)
{
    ENTER_GREEN(greenCtx);
    struct soft_stream *stream;
    SOFT_REQUIRE(phStream && flags == CU_STREAM_NON_BLOCKING);
    SOFT_TRY(soft_context_find(green->handle, &green));
    SOFT_TRY(soft_stream_open(green, flags, priority, &stream));
    *phStream = stream->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetGreenCtx(CUstream hStream, CUgreenCtx *phCtx)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(phCtx);
    *phCtx = stream->context->green;
    return CUDA_SUCCESS;
}

/* Null means the current one. */
CUresult cuGreenCtxGetId(CUgreenCtx greenCtx, unsigned long long *greenCtxId)
{
    SOFT_ENTER();
    const struct soft_context *green = greenCtx
                                           ? soft_handle_find(SOFT_GREEN, greenCtx)
                                           : soft_handle_find(SOFT_CONTEXT, soft_thread_current());
    if (!green || !green->green)
        return CUDA_ERROR_INVALID_CONTEXT;
    SOFT_REQUIRE(greenCtxId);
    *greenCtxId = green->green_id;
    return CUDA_SUCCESS;
}
