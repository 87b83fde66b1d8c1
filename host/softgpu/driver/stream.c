#include "host/softgpu/driver/stream.h"

#include <stdlib.h>

#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/driver/thread.h"
#include "host/softgpu/graph/capture.h"

static void free_finished(struct soft_context *context)
{
    for (struct soft_stream **link = &context->streams, *stream; (stream = *link);) {
        if (!stream->closed || !soft_queue_is_idle(stream->queue)) {
            link = &stream->next;
            continue;
        }
        *link = stream->next;
        soft_queue_close(stream->queue);
        free(stream);
    }
}

struct soft_stream *soft_stream_create(struct soft_context *context, unsigned flags)
{
    free_finished(context);
    struct soft_stream *stream = malloc(sizeof *stream);
    struct soft_queue *queue = stream ? soft_queue_create() : NULL;
    if (!queue) {
        free(stream);
        return NULL;
    }
    *stream = (struct soft_stream){
        .next = context->streams,
        .context = context,
        .queue = queue,
        .id = soft_new_id(),
        .flags = flags,
        .hardware_queue = context->streams_made++ % soft_settings.queue_count,
        .attributes.sync_policy = CU_SYNC_POLICY_AUTO,
        .attributes.domain_map.remote = soft_sync_domains(&soft_settings.model) > 1};
    context->streams = stream;
    return stream;
}

/* Asks for its work too, or closed streams could pile up without bound in `lazy` mode. */
void soft_stream_close(struct soft_stream *stream)
{
    struct soft_point end = soft_queue_end(stream->queue);
    soft_point_ask(end);
    soft_point_drop(end);
    soft_capture_leave(stream);
    soft_handle_close(SOFT_STREAM, stream->handle);
    stream->handle = NULL;
    stream->thread = 0;
    stream->closed = true;
}

static struct soft_stream *find_for_thread(const struct soft_context *context, uint64_t thread)
{
    struct soft_stream *stream = context->streams;
    while (stream && stream->thread != thread)
        stream = stream->next;
    return stream;
}

void soft_streams_close_for_thread(uint64_t thread)
{
    uint32_t cursor = 0;
    for (struct soft_context *context; (context = soft_handle_next(SOFT_CONTEXT, &cursor));) {
        struct soft_stream *stream = find_for_thread(context, thread);
        if (stream)
            soft_stream_close(stream);
        free_finished(context);
    }
}

static struct soft_stream *per_thread_stream(struct soft_context *context)
{
    /* A thread that has a current context has an identity. */
    uint64_t thread = soft_thread_identity();
    struct soft_stream *stream = find_for_thread(context, thread);
    if (!stream && (stream = soft_stream_create(context, CU_STREAM_DEFAULT)))
        stream->thread = thread;
    return stream;
}

CUresult soft_stream_find(CUstream handle, struct soft_stream **stream)
{
    if (handle && handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
        *stream = soft_handle_find(SOFT_STREAM, handle);
        return *stream ? soft_sticky_fault() : CUDA_ERROR_INVALID_HANDLE;
    }
    struct soft_context *context;
    SOFT_TRY(soft_context_find(NULL, &context));
    if (handle == CU_STREAM_PER_THREAD && context->green)
        return CUDA_ERROR_INVALID_HANDLE;
    *stream = handle == CU_STREAM_PER_THREAD ? per_thread_stream(context) : context->legacy;
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static int clamp_priority(int priority)
{
    return priority > 0 ? 0 : priority < SOFT_PRIORITY_GREATEST ? SOFT_PRIORITY_GREATEST : priority;
}

CUresult soft_stream_open(struct soft_context *context, unsigned flags, int priority,
                          struct soft_stream **opened)
{
    struct soft_stream *stream = soft_stream_create(context, flags);
    if (!stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    stream->attributes.priority = clamp_priority(priority);
    stream->handle = soft_handle_open(SOFT_STREAM, stream);
    if (!stream->handle) {
        soft_stream_close(stream);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *opened = stream;
    return CUDA_SUCCESS;
}

static CUresult create(struct soft_context *context, CUstream *handle, unsigned flags, int priority)
{
    struct soft_stream *stream;
    SOFT_REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING);
    SOFT_TRY(soft_stream_open(context, flags, priority, &stream));
    *handle = stream->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags)
{
    SOFT_ENTER_CONTEXT(context);
    return create(context, phStream, Flags, 0);
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned int flags, int priority)
{
    SOFT_ENTER_CONTEXT(context);
    return create(context, phStream, flags, priority);
}

CUresult cuStreamDestroy(CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    if (!stream->handle)
        return CUDA_ERROR_INVALID_HANDLE;
    soft_stream_close(stream);
    free_finished(stream->context);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_TRY(soft_capture_check_stream(stream));
    SOFT_TRY(soft_capture_check_unsafe());
    return soft_stream_synchronize(stream);
}

CUresult cuStreamQuery(CUstream hStream)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_TRY(soft_capture_check_stream(stream));
    SOFT_TRY(soft_capture_check_unsafe());
    return soft_stream_query(stream);
}

CUresult cuStreamGetPriority(CUstream hStream, int *priority)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(priority);
    *priority = stream->attributes.priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetFlags(CUstream hStream, unsigned int *flags)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(flags);
    *flags = stream->flags;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream hStream, unsigned long long *streamId)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(streamId);
    *streamId = stream->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetDevice(CUstream hStream, CUdevice *device)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(device);
    *device = stream->context->owner.device;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(pctx);
    *pctx = stream->context->handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx_v2(CUstream hStream, CUcontext *pCtx, CUgreenCtx *pGreenCtx)
{
    SOFT_ENTER_STREAM(stream, hStream);
    if (pCtx)
        *pCtx = stream->context->owner.handle;
    if (pGreenCtx)
        *pGreenCtx = stream->context->green;
    return CUDA_SUCCESS;
}

CUresult soft_get_stream_attribute(const struct soft_stream_attributes *attributes,
                                   CUstreamAttrID id, CUstreamAttrValue *value)
{
    SOFT_REQUIRE(value);
    if (id == CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW)
        value->accessPolicyWindow = attributes->window;
    else if (id == CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY)
        value->syncPolicy = attributes->sync_policy;
    else if (id == CU_STREAM_ATTRIBUTE_PRIORITY)
        value->priority = attributes->priority;
    else if (id == CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP)
        value->memSyncDomainMap = attributes->domain_map;
    else if (id == CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN)
        value->memSyncDomain = attributes->domain;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetAttribute(CUstream hStream, CUstreamAttrID attr, CUstreamAttrValue *value_out)
{
    SOFT_ENTER_STREAM(stream, hStream);
    return soft_get_stream_attribute(&stream->attributes, attr, value_out);
}

static bool is_window(const CUaccessPolicyWindow *window)
{
    return !window->num_bytes ||
           (window->num_bytes <= soft_settings.model.policy_window_bytes && window->hitRatio >= 0 &&
            window->hitRatio <= 1 && window->hitProp <= CU_ACCESS_PROPERTY_PERSISTING &&
            window->missProp < CU_ACCESS_PROPERTY_PERSISTING);
}

CUresult soft_set_stream_attribute(struct soft_stream_attributes *attributes, CUstreamAttrID id,
                                   const CUstreamAttrValue *value)
{
    switch (id) {
    case CU_STREAM_ATTRIBUTE_ACCESS_POLICY_WINDOW:
        SOFT_REQUIRE(is_window(&value->accessPolicyWindow));
        attributes->window = value->accessPolicyWindow;
        return CUDA_SUCCESS;
    case CU_STREAM_ATTRIBUTE_SYNCHRONIZATION_POLICY:
        SOFT_REQUIRE(value->syncPolicy >= CU_SYNC_POLICY_AUTO &&
                     value->syncPolicy <= CU_SYNC_POLICY_BLOCKING_SYNC);
        attributes->sync_policy = value->syncPolicy;
        return CUDA_SUCCESS;
    case CU_STREAM_ATTRIBUTE_PRIORITY:
        attributes->priority = clamp_priority(value->priority);
        return CUDA_SUCCESS;
    case CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN_MAP:
        SOFT_REQUIRE(value->memSyncDomainMap.default_ < soft_sync_domains(&soft_settings.model) &&
                     value->memSyncDomainMap.remote < soft_sync_domains(&soft_settings.model));
        attributes->domain_map = value->memSyncDomainMap;
        return CUDA_SUCCESS;
    case CU_STREAM_ATTRIBUTE_MEM_SYNC_DOMAIN:
        SOFT_REQUIRE(value->memSyncDomain <= CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE);
        attributes->domain = value->memSyncDomain;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuStreamSetAttribute(CUstream hStream, CUstreamAttrID attr, const CUstreamAttrValue *value)
{
    SOFT_ENTER_STREAM(stream, hStream);
    SOFT_REQUIRE(value);
    return soft_set_stream_attribute(&stream->attributes, attr, value);
}

CUresult cuStreamCopyAttributes(CUstream dst, CUstream src)
{
    SOFT_ENTER_STREAM(target, dst);
    struct soft_stream *source;
    SOFT_TRY(soft_stream_find(src, &source));
    SOFT_REQUIRE(source->context == target->context);
    target->attributes = source->attributes;
    return CUDA_SUCCESS;
}
