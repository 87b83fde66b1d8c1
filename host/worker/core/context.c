#include "host/worker/core/context.h"

#include <stdlib.h>

#include "host/worker/core/handles.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/address_map.h"
#include "host/worker/memory/write_back.h"
#include "host/worker/multihost/transfer_slot.h"
#include "host/worker/quota/hold.h"
#include "host/worker/quota/overhead.h"
#include "host/worker/quota/pending_free.h"
#include "host/worker/quota/time_slice.h"
#include "proto/worker_bodies.h"

void vgpu_context_bind(struct vgpu_job *job, uint64_t id)
{
    struct vgpu_runner *runner = job->runner;
    if (runner->bound_context == id && runner->bound_epoch == job->session->context_epoch)
        return;
    struct vgpu_handle *handle = vgpu_id_is(id, VGPU_CONTEXT) ? vgpu_handle_find(job, id) : NULL;
    /* A call must never run under whichever context the last lane left here. */
    if (!handle || vgpu_driver.cuCtxSetCurrent(handle->real) != CUDA_SUCCESS)
        vgpu_driver.cuCtxSetCurrent(NULL);
    runner->bound_context = id;
    runner->bound_epoch = job->session->context_epoch;
}

CUresult vgpu_context_enter(struct vgpu_job *job, uint64_t id, struct vgpu_context **out)
{
    struct vgpu_handle *handle = vgpu_handle_find(job, id);
    if (!handle || !handle->context || handle->doomed)
        return CUDA_ERROR_INVALID_CONTEXT;
    vgpu_context_bind(job, id);
    *out = handle->context;
    return CUDA_SUCCESS;
}

void vgpu_context_restore(struct vgpu_job *job)
{
    vgpu_context_bind(job, job->context);
    vgpu_job_set_capture_mode(job, job->lane->capture_mode);
}

CUresult vgpu_context_device(struct vgpu_job *job, uint64_t id, CUdevice *device)
{
    const struct vgpu_handle *handle = vgpu_handle_find(job, id);
    if (handle && handle->context) {
        *device = handle->context->device;
        return CUDA_SUCCESS;
    }
    vgpu_context_bind(job, id);
    CUresult result = vgpu_driver.cuCtxGetDevice(device);
    vgpu_context_bind(job, job->context);
    return result;
}

CUresult vgpu_context_take_event(struct vgpu_context *context, CUevent *event)
{
    if (!context->pooled_event_count)
        return vgpu_driver.cuEventCreate(event, CU_EVENT_DISABLE_TIMING);
    *event = context->pooled_events[--context->pooled_event_count];
    return CUDA_SUCCESS;
}

void vgpu_context_recycle(struct vgpu_context *context, CUevent event)
{
    if (context->pooled_event_count < VGPU_EVENT_POOL_MAX)
        context->pooled_events[context->pooled_event_count++] = event;
    else
        vgpu_driver.cuEventDestroy(event);
}

static CUresult make_furniture(struct vgpu_context_pages **pages, struct vgpu_own_streams *streams)
{
    VGPU_CUDA_TRY(vgpu_host_pages_create(sizeof **pages, (void **)pages));
    CUresult result = vgpu_own_streams_init(streams, (uintptr_t)(*pages)->scratch);
    if (result != CUDA_SUCCESS && vgpu_driver.cuMemHostUnregister(*pages) == CUDA_SUCCESS)
        vgpu_host_pages_destroy(*pages, sizeof **pages);
    return result;
}

/* These may block, and so are made now, while the caller waits, rather than by a posted call. */
static CUresult furnish(struct vgpu_job *job, struct vgpu_context *context)
{
    vgpu_context_bind(job, context->id);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(VGPU_AWAY(job, make_furniture(&context->pages, &context->own_streams)));
    context->staging.bytes = context->pages->staging;
    context->uploads.chunks = context->pages->uploads;
    context->downloads.chunks = context->pages->downloads;
    return CUDA_SUCCESS;
}

CUresult vgpu_context_activate(struct vgpu_job *job, CUcontext real, CUdevice device,
                               bool is_primary)
{
    VGPU_CUDA_TRY(vgpu_job_bind(job, real));
    job->session->context_epoch++;
    if (vgpu_handle_find(job, job->new_id)->context)
        return CUDA_SUCCESS;
    struct vgpu_context *context = calloc(1, sizeof *context);
    if (!context)
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->id = job->new_id;
    context->device = device;
    context->is_primary = is_primary;
    CUresult result = furnish(job, context);
    if (result != CUDA_SUCCESS) {
        free(context);
        return result;
    }
    /* The stub makes and ends contexts one at a time. */
    struct vgpu_handle *handle = vgpu_handle_find(job, job->new_id);
    if (!handle || handle->context || handle->real != real)
        vgpu_session_end(VGPU_PROTOCOL);
    handle->context = context;
    LIST_INSERT_HEAD(&job->session->contexts, context, link);
    return CUDA_SUCCESS;
}

static void set_dying(struct vgpu_job *job, uint64_t id, bool is_dying)
{
    vgpu_job_doom(job, id, is_dying);
    vgpu_memory_set_dying(job->session, id, is_dying);
}

/* Before the driver destroys everything in the context, or fails to. */
static void condemn(struct vgpu_job *job, uint64_t id)
{
    struct vgpu_context *context;
    vgpu_job_doom(job, id, false);
    vgpu_transfer_slots_end_context(job->session, id);
    if (vgpu_write_backs_depend_on(job->session, id) &&
        vgpu_context_enter(job, id, &context) == CUDA_SUCCESS) {
        VGPU_AWAY(job, vgpu_driver.cuCtxSynchronize());
        vgpu_write_back_all(job);
    }
    set_dying(job, id, true);
}

static void forget(struct vgpu_job *job, uint64_t id)
{
    struct vgpu_handle *handle = vgpu_handle_find(job, id);
    if (!handle || !handle->context)
        return;
    LIST_REMOVE(handle->context, link);
    vgpu_charge_drop(job->session, handle->context->charge);
    vgpu_write_backs_forget_context(job->session, id);
    vgpu_host_pages_destroy(handle->context->pages, sizeof *handle->context->pages);
    free(handle->context);
    handle->context = NULL;
    job->session->context_epoch++;
    vgpu_transfer_slots_forget_context(job->session, id);
    vgpu_time_slice_forget_context(job->session, id);
    vgpu_failures_close_context(&job->session->failures, id);
    vgpu_memory_forget_context(job->session, id);
    vgpu_holds_forget_context(job->session, id);
    vgpu_pending_frees_forget_context(job->session, id);
    vgpu_objects_remove_owned(&job->session->objects, id);
}

void vgpu_context_deactivate(struct vgpu_job *job, uint64_t id)
{
    for (struct vgpu_context *context = LIST_FIRST(&job->session->contexts), *next; context;
         context = next) {
        next = LIST_NEXT(context, link);
        if (context->id != id && vgpu_objects_home(&job->session->objects, context->id) == id)
            forget(job, context->id);
    }
    forget(job, id);
}

uint64_t vgpu_context_primary(const struct vgpu_job *job, CUdevice device)
{
    const struct vgpu_context *context;
    LIST_FOREACH (context, &job->session->contexts, link) {
        if (context->is_primary && context->device == device)
            return context->id;
    }
    return 0;
}

CUresult vgpu_serve_vgpuLaneSetContext(struct vgpu_job *job, uint64_t id)
{
    job->lane->context = id;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuDevicePrimaryCtxRetain(struct vgpu_job *job, CUdevice dev, uint64_t id,
                                             unsigned int *flags)
{
    if (vgpu_id_kind(id) != VGPU_CONTEXT)
        return CUDA_ERROR_INVALID_VALUE;
    CUcontext real;
    int active;
    struct vgpu_charge *charge = NULL;
    const struct vgpu_handle *known = vgpu_handle_find(job, id);
    if (known && known->context && (known->context->device != dev || !known->context->is_primary))
        return CUDA_ERROR_INVALID_VALUE;
    if (!known || !known->context)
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

/* A release or a reset. The driver keeps the count, so it is asked what became of the context. */
static CUresult let_go(struct vgpu_job *job, CUdevice device, bool resets, bool is_last,
                       unsigned *flags, int *active)
{
    if (!flags || !active)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t id = vgpu_context_primary(job, device);
    if (is_last)
        condemn(job, id);
    CUresult result = VGPU_AWAY(job, resets ? vgpu_driver.cuDevicePrimaryCtxReset(device)
                                            : vgpu_driver.cuDevicePrimaryCtxRelease(device));
    if (result == CUDA_SUCCESS)
        result = vgpu_driver.cuDevicePrimaryCtxGetState(device, flags, active);
    if (result == CUDA_SUCCESS && (resets || !*active)) {
        *active = false;
        vgpu_context_deactivate(job, id);
    }
    set_dying(job, id, false);
    return result;
}

CUresult vgpu_serve_cuDevicePrimaryCtxRelease(struct vgpu_job *job, CUdevice dev, int last,
                                              unsigned int *flags, int *active)
{
    return let_go(job, dev, false, last, flags, active);
}

CUresult vgpu_serve_cuDevicePrimaryCtxReset(struct vgpu_job *job, CUdevice dev, unsigned int *flags,
                                            int *active)
{
    return let_go(job, dev, true, true, flags, active);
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
            job->session->context_epoch++;
        }
    }
    vgpu_overhead_attach(job, job->new_id, charge);
    return result;
}

CUresult vgpu_serve_cuCtxDestroy(struct vgpu_job *job, CUcontext ctx)
{
    condemn(job, job->parent);
    CUresult result = VGPU_AWAY(job, vgpu_driver.cuCtxDestroy(ctx));
    if (result == CUDA_SUCCESS)
        vgpu_context_deactivate(job, job->parent);
    else
        set_dying(job, job->parent, false);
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
