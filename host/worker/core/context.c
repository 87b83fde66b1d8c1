#include "host/worker/core/context.h"

#include <stdlib.h>

#include "host/worker/core/host_pages.h"

void vgpu_context_bind(struct vgpu_job *job, uint64_t id)
{
    struct vgpu_runner *runner = job->runner;
    if (runner->bound_context == id && runner->bound_epoch == job->session->contexts.epoch)
        return;
    struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_CONTEXT, id);
    /* A call must never run under whichever context the last lane left here. */
    if (!handle || vgpu_driver.cuCtxSetCurrent(handle->real) != CUDA_SUCCESS)
        vgpu_driver.cuCtxSetCurrent(NULL);
    runner->bound_context = id;
    runner->bound_epoch = job->session->contexts.epoch;
}

CUresult vgpu_context_enter(struct vgpu_job *job, uint64_t id, struct vgpu_context **out)
{
    struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_CONTEXT, id);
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
    const struct vgpu_context *context = vgpu_context_find(job, id);
    if (context) {
        *device = context->device;
        return CUDA_SUCCESS;
    }
    vgpu_context_bind(job, id);
    CUresult result = vgpu_driver.cuCtxGetDevice(device);
    vgpu_context_bind(job, job->context);
    return result;
}

static CUresult create_pages_and_streams(struct vgpu_context_pages **pages,
                                         struct vgpu_own_streams *streams)
{
    VGPU_CUDA_TRY(vgpu_host_pages_create(sizeof **pages, (void **)pages));
    CUresult result = vgpu_own_streams_init(streams, (uintptr_t)(*pages)->scratch);
    if (result != CUDA_SUCCESS && vgpu_driver.cuMemHostUnregister(*pages) == CUDA_SUCCESS)
        vgpu_host_pages_destroy(*pages, sizeof **pages);
    return result;
}

/* These calls may block, so they are made now, while the program waits, and not by
 * a posted call. */
static CUresult set_up(struct vgpu_job *job, struct vgpu_context *context)
{
    VGPU_CUDA_TRY(job->session->hooks->context_init(context));
    vgpu_context_bind(job, context->id);
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(VGPU_AWAY(job, create_pages_and_streams(&context->pages, &context->own_streams)));
    context->is_set_up = true;
    return CUDA_SUCCESS;
}

CUresult vgpu_context_activate(struct vgpu_job *job, CUcontext real, CUdevice device,
                               bool is_primary)
{
    VGPU_CUDA_TRY(vgpu_job_bind(job, real));
    job->session->contexts.epoch++;
    if (vgpu_context_find(job, job->new_id))
        return CUDA_SUCCESS;
    struct vgpu_context *context = calloc(1, sizeof *context);
    if (!context)
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->id = job->new_id;
    context->device = device;
    context->is_primary = is_primary;
    CUresult result = set_up(job, context);
    if (result != CUDA_SUCCESS) {
        job->session->hooks->context_fini(job->session, context);
        free(context);
        return result;
    }
    /* The stub makes and ends contexts one at a time. */
    struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_CONTEXT, job->new_id);
    if (!handle || handle->context || handle->real != real)
        vgpu_session_end(VGPU_PROTOCOL);
    handle->context = context;
    LIST_INSERT_HEAD(&job->session->contexts.active, context, link);
    return CUDA_SUCCESS;
}

static void set_dying(struct vgpu_job *job, uint64_t id, bool is_dying)
{
    vgpu_job_doom(job, id, is_dying);
    job->session->hooks->context_dying(job->session, id, is_dying);
}

void vgpu_context_begin_destroy(struct vgpu_job *job, uint64_t id)
{
    vgpu_job_doom(job, id, false);
    job->session->hooks->context_drain(job, id);
    set_dying(job, id, true);
}

void vgpu_context_end_destroy(struct vgpu_job *job, uint64_t id)
{
    set_dying(job, id, false);
}

static void forget(struct vgpu_job *job, uint64_t id)
{
    struct vgpu_session *session = job->session;
    struct vgpu_context *context = vgpu_context_find(job, id);
    if (!context)
        return;
    LIST_REMOVE(context, link);
    vgpu_handle_find(job, id)->context = NULL;
    session->contexts.epoch++;
    session->hooks->context_destroyed(session, id);
    session->hooks->context_fini(session, context);
    vgpu_host_pages_destroy(context->pages, sizeof *context->pages);
    free(context);
    vgpu_objects_remove_owned(&session->objects, id);
}

void vgpu_context_deactivate(struct vgpu_job *job, uint64_t id)
{
    for (struct vgpu_context *context = LIST_FIRST(&job->session->contexts.active), *next; context;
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
    LIST_FOREACH (context, &job->session->contexts.active, link) {
        if (context->is_primary && context->device == device)
            return context->id;
    }
    return 0;
}
