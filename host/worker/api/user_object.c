#include "host/worker/api/user_object.h"

#include "host/worker/api/callback.h"
#include "host/worker/core/handles.h"
#include "proto/worker_bodies.h"

CUresult vgpu_serve_cuUserObjectCreate(struct vgpu_job *job, CUuserObject *object_out,
                                       unsigned int initialRefcount, unsigned int flags,
                                       uint64_t callback)
{
    if (!object_out || !vgpu_id_is(callback, VGPU_CALLBACK))
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_callbacks_prepare(job->session));
    VGPU_CUDA_TRY(VGPU_AWAY(
        job, vgpu_driver.cuUserObjectCreate(object_out, (void *)(uintptr_t)callback,
                                            vgpu_callback_destroy, initialRefcount, flags)));
    /* The driver may reuse an object before its destructor has been passed on. */
    struct vgpu_handle *object = vgpu_handle_of(job, VGPU_USER_OBJECT, *object_out);
    if (object)
        object->doomed = true;
    object = vgpu_handle_find(job, vgpu_pack_handle(&job->coder, VGPU_USER_OBJECT, *object_out));
    struct vgpu_handle *destructor = vgpu_objects_adopt(&job->session->objects, callback, 0, 0);
    if (!object || !destructor)
        return CUDA_ERROR_OUT_OF_MEMORY;
    object->user_object.references = initialRefcount;
    destructor->destroys = object->base.id;
    return CUDA_SUCCESS;
}

void vgpu_user_object_destroyed(struct vgpu_job *job, uint64_t callback)
{
    const struct vgpu_handle *destructor = vgpu_handle_find_as(job, VGPU_CALLBACK, callback);
    if (destructor && destructor->destroys) {
        vgpu_objects_remove(&job->session->objects, destructor->destroys);
        vgpu_objects_remove(&job->session->objects, callback);
    }
}

CUresult vgpu_serve_cuUserObjectRetain(struct vgpu_job *job, CUuserObject object,
                                       unsigned int count)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuUserObjectRetain(object, count)));
    struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_USER_OBJECT, job->parent);
    if (handle)
        handle->user_object.references += count;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuUserObjectRelease(struct vgpu_job *job, CUuserObject object,
                                        unsigned int count)
{
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuUserObjectRelease(object, count)));
    struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_USER_OBJECT, job->parent);
    if (handle)
        handle->user_object.references -= count;
    if (handle && !handle->user_object.references && !handle->user_object.is_in_graph)
        vgpu_objects_remove(&job->session->objects, job->parent);
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuGraphRetainUserObject(struct vgpu_job *job, CUgraph graph,
                                            CUuserObject object, unsigned int count,
                                            unsigned int flags)
{
    struct vgpu_handle *handle = vgpu_handle_of(job, VGPU_USER_OBJECT, object);
    if (handle)
        handle->user_object.is_in_graph = true;
    return VGPU_AWAY(job, vgpu_driver.cuGraphRetainUserObject(graph, object, count, flags));
}
