#include "host/softgpu/driver/context.h"

#include <cudaProfiler.h>
#include <stdlib.h>
#include <string.h>

#include "host/softgpu/driver/array.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/event.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/ipc.h"
#include "host/softgpu/driver/module.h"
#include "host/softgpu/driver/reference.h"
#include "host/softgpu/driver/stream.h"
#include "host/softgpu/driver/texture.h"
#include "host/softgpu/driver/thread.h"
#include "host/softgpu/graph/capture.h"

enum {
    API_VERSION = 3020,
    STACK_ALIGN = 16,
    FETCH_GRANULARITY_MAX = 128,
};

static CUresult find_active(CUcontext handle, struct soft_context **context)
{
    CUcontext wanted = handle ? handle : soft_thread_current();
    *context = soft_handle_find(SOFT_CONTEXT, wanted);
    if (!*context)
        return handle || !wanted ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return (*context)->active ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult soft_context_find(CUcontext handle, struct soft_context **context)
{
    SOFT_TRY(find_active(handle, context));
    return soft_sticky_fault();
}

struct soft_context *soft_context_create(CUdevice device)
{
    struct soft_context *context = calloc(1, sizeof *context);
    CUcontext handle = soft_handle_open(SOFT_CONTEXT, context);
    if (!context || !handle) {
        free(context);
        return NULL;
    }
    context->owner = (struct soft_owner){.handle = handle, .device = device};
    context->handle = handle;
    context->multiprocessors = soft_settings.model.multiprocessors;
    return context;
}

CUresult soft_context_activate(struct soft_context *context)
{
    static const size_t LIMITS[CU_LIMIT_MAX] = {
        [CU_LIMIT_STACK_SIZE] = 1024,
        [CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20,
        [CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20,
        [CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH] = 2,
        [CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT] = 2048,
        [CU_LIMIT_MAX_L2_FETCH_GRANULARITY] = 64,
    };
    SOFT_TRY(soft_sticky_fault());
    if (context->active)
        return CUDA_SUCCESS;
    context->legacy = soft_stream_create(context, CU_STREAM_DEFAULT);
    if (!context->legacy)
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->owner.id = soft_new_id();
    context->active = true;
    context->heap_bytes = 0;
    context->has_heap = false;
    context->cache_config = CU_FUNC_CACHE_PREFER_NONE;
    memcpy(context->limits, LIMITS, sizeof LIMITS);
    return CUDA_SUCCESS;
}

struct soft_context *soft_context_next_of_kin(const struct soft_context *context, uint32_t *cursor)
{
    struct soft_context *next;
    while ((next = soft_handle_next(SOFT_CONTEXT, cursor)) && next->owner.id != context->owner.id)
        continue;
    return next;
}

void soft_context_deactivate(struct soft_context *context)
{
    if (!context->active)
        return;
    uint64_t id = context->owner.id;
    context->active = false;
    soft_events_forget(context);
    if (context->green) {
        soft_streams_end(context);
        return;
    }
    uint32_t cursor = 0;
    for (struct soft_context *kin; (kin = soft_context_next_of_kin(context, &cursor));)
        soft_context_deactivate(kin);
    soft_imports_forget(id);
    soft_arrays_forget(id);
    soft_mipmaps_forget(id);
    soft_textures_forget(id);
    soft_references_forget(id);
    soft_modules_forget(id);
    soft_streams_end(context);
    soft_regions_forget(id);
}

bool soft_context_flags_valid(unsigned flags)
{
    unsigned scheduling = flags & CU_CTX_SCHED_MASK;
    return !(flags & ~(unsigned)CU_CTX_FLAGS_MASK) && !(scheduling & (scheduling - 1));
}

void soft_raise_fault(CUresult fault, const struct vgpu_error *error)
{
    soft_lock();
    if (soft_set_sticky_fault(fault))
        soft_report(CU_LOG_LEVEL_ERROR, "%s", error->text);
    uint32_t cursor = 0;
    for (struct soft_context *context; (context = soft_handle_next(SOFT_CONTEXT, &cursor));)
        for (struct soft_stream *stream = context->streams; stream; stream = stream->next)
            soft_queue_cancel(stream->queue);
    soft_unlock();
}

static void destroy(struct soft_context *context)
{
    if (soft_thread_current() == context->owner.handle)
        soft_thread_pop();
    soft_handle_close(SOFT_CONTEXT, context->owner.handle);
    soft_context_deactivate(context);
    free(context);
}

CUresult cuCtxCreate(CUcontext *pctx, CUctxCreateParams *ctxCreateParams, unsigned int flags,
                     CUdevice dev)
{
    SOFT_ENTER();
    SOFT_REQUIRE(pctx && soft_context_flags_valid(flags));
    SOFT_TRY(soft_check_device(dev));
    if (ctxCreateParams && ctxCreateParams->cigParams)
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED,
                           "cuCtxCreate: there is no graphics to share with");
    if (ctxCreateParams && ctxCreateParams->execAffinityParams &&
        ctxCreateParams->numExecAffinityParams)
        return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
    struct soft_context *context = soft_context_create(dev);
    if (!context)
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->flags = flags;
    context->users = 1;
    CUresult result = soft_context_activate(context);
    if (result == CUDA_SUCCESS)
        result = soft_thread_push(context->owner.handle);
    if (result == CUDA_SUCCESS)
        *pctx = context->owner.handle;
    else
        destroy(context);
    return result;
}

CUresult cuCtxDestroy(CUcontext ctx)
{
    SOFT_ENTER();
    SOFT_REQUIRE(ctx);
    struct soft_context *context = soft_handle_find(SOFT_CONTEXT, ctx);
    if (!context || context->primary || context->green)
        return CUDA_ERROR_INVALID_CONTEXT;
    destroy(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxAttach(CUcontext *pctx, unsigned int flags)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pctx && flags == 0);
    context->users += !context->primary && !context->green;
    *pctx = context->handle;
    return CUDA_SUCCESS;
}

CUresult cuCtxDetach(CUcontext ctx)
{
    SOFT_ENTER();
    struct soft_context *context = soft_handle_find(SOFT_CONTEXT, ctx);
    if (!context || ctx != soft_thread_current())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!context->primary && !context->green && --context->users == 0)
        destroy(context);
    return CUDA_SUCCESS;
}

static CUresult get_device(CUdevice *device, CUcontext handle)
{
    struct soft_context *context;
    SOFT_TRY(find_active(handle, &context));
    SOFT_REQUIRE(device);
    *device = context->owner.device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    SOFT_ENTER();
    return get_device(device, NULL);
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext ctx)
{
    SOFT_ENTER();
    return get_device(device, ctx);
}

CUresult cuCtxSynchronize(void)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_TRY(soft_capture_check_context(context));
    return soft_synchronize(context);
}

CUresult cuCtxSynchronize_v2(CUcontext ctx)
{
    SOFT_ENTER();
    struct soft_context *context;
    SOFT_TRY(soft_context_find(ctx, &context));
    SOFT_TRY(soft_capture_check_context(context));
    return soft_synchronize(context);
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId)
{
    SOFT_ENTER();
    struct soft_context *context;
    SOFT_TRY(find_active(ctx, &context));
    SOFT_REQUIRE(ctxId);
    *ctxId = context->owner.id;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetApiVersion(CUcontext ctx, unsigned int *version)
{
    SOFT_ENTER();
    struct soft_context *context;
    if (find_active(ctx, &context) != CUDA_SUCCESS)
        return CUDA_ERROR_INVALID_CONTEXT;
    SOFT_REQUIRE(version);
    *version = API_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetFlags(unsigned int *flags)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(flags);
    *flags = context->flags;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetFlags(unsigned int flags)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(soft_context_flags_valid(flags));
    context->flags = flags;
    return CUDA_SUCCESS;
}

static CUresult check_limit(CUlimit limit)
{
    SOFT_REQUIRE(limit < CU_LIMIT_MAX);
    /* Any context can say that it is not shared with graphics. The rest are for those that are. */
    bool is_known = limit <= CU_LIMIT_PERSISTING_L2_CACHE_SIZE || limit == CU_LIMIT_CIG_ENABLED;
    return is_known ? CUDA_SUCCESS : CUDA_ERROR_UNSUPPORTED_LIMIT;
}

CUresult cuCtxGetLimit(size_t *pvalue, CUlimit limit)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pvalue);
    SOFT_TRY(check_limit(limit));
    *pvalue = context->limits[limit];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_TRY(check_limit(limit));
    size_t persisting = soft_settings.model.persisting_l2_bytes;
    if (limit >= CU_LIMIT_PERSISTING_L2_CACHE_SIZE + (persisting ? 1U : 0U))
        return CUDA_ERROR_UNSUPPORTED_LIMIT;
    SOFT_REQUIRE(limit != CU_LIMIT_PERSISTING_L2_CACHE_SIZE || value <= persisting);
    SOFT_REQUIRE(limit != CU_LIMIT_MALLOC_HEAP_SIZE || !context->has_heap);
    SOFT_REQUIRE(limit != CU_LIMIT_STACK_SIZE || value <= PTX_MAX_STACK_BYTES);
    SOFT_REQUIRE(limit != CU_LIMIT_MAX_L2_FETCH_GRANULARITY || value <= FETCH_GRANULARITY_MAX);
    context->limits[limit] = limit == CU_LIMIT_STACK_SIZE ? ptx_align(value, STACK_ALIGN) : value;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCacheConfig(CUfunc_cache *pconfig)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pconfig);
    *pconfig = context->cache_config;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCacheConfig(CUfunc_cache config)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(config <= CU_FUNC_CACHE_PREFER_EQUAL);
    context->cache_config = config;
    return CUDA_SUCCESS;
}

/* Banks have a fixed size, for which the driver documents that setting it does nothing. */
CUresult cuCtxGetSharedMemConfig(CUsharedconfig *pConfig)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pConfig);
    *pConfig = CU_SHARED_MEM_CONFIG_FOUR_BYTE_BANK_SIZE;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetSharedMemConfig(CUsharedconfig config)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(config <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    SOFT_ENTER_CONTEXT(context);
    if (leastPriority)
        *leastPriority = 0;
    if (greatestPriority)
        *greatestPriority = SOFT_PRIORITY_GREATEST;
    return CUDA_SUCCESS;
}

/* No line can persist here, so none does afterwards. */
CUresult cuCtxResetPersistingL2Cache(void)
{
    SOFT_ENTER_CONTEXT(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetExecAffinity(CUexecAffinityParam *pExecAffinity, CUexecAffinityType type)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(pExecAffinity && type < CU_EXEC_AFFINITY_TYPE_MAX);
    return CUDA_ERROR_UNSUPPORTED_EXEC_AFFINITY;
}

static CUresult set_peer_access(const struct soft_context *context, CUcontext handle, bool enabled)
{
    struct soft_context *peer;
    SOFT_TRY(handle ? soft_context_find(handle, &peer) : CUDA_ERROR_INVALID_CONTEXT);
    if (enabled && (peer->owner.device == context->owner.device || !soft_settings.model.has_p2p))
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    return soft_set_peer_access(context->owner.id, peer->owner.id, enabled);
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned int Flags)
{
    SOFT_ENTER_CONTEXT(context);
    SOFT_REQUIRE(Flags == 0);
    return set_peer_access(context, peerContext, true);
}

CUresult cuCtxDisablePeerAccess(CUcontext peerContext)
{
    SOFT_ENTER_CONTEXT(context);
    return set_peer_access(context, peerContext, false);
}

/* With no profiler attached, these have no effect on a real device either. */
CUresult cuProfilerStart(void)
{
    SOFT_ENTER_CONTEXT(context);
    return CUDA_SUCCESS;
}

CUresult cuProfilerStop(void)
{
    SOFT_ENTER_CONTEXT(context);
    return CUDA_SUCCESS;
}
