#include "host/worker/api/callback.h"

#include <stdlib.h>

#include "codec/base/thread.h"
#include "host/worker/core/handles.h"
#include "host/worker/core/output.h"
#include "host/worker/memory/write_back.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

enum {
    OPEN_MAX = 512
};

/* It lies at its serial number, modulo OPEN_MAX. */
struct open_callback {
    _Atomic uint64_t serial; /* zero if the place is free */
    _Atomic uint64_t id;
};

struct invocation {
    TAILQ_ENTRY(invocation) link;
    uint64_t callback;
    CUresult status;
    uint64_t detail;
    uint64_t number; /* zero if nothing waits for it, in which case the callback thread frees it */
    bool is_done;
    struct open_callback *open; /* if so, the client's answer frees it */
};

struct callback_thread {
    struct vgpu_runner runner;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, invocation) unsent, running;
    uint64_t last_number;
    uint64_t last_serial; /* the session's lock guards it */
    struct open_callback open[OPEN_MAX];
};

/* The driver's callbacks have one argument, which the id needs; and a process has one driver. */
static _Atomic(struct callback_thread *) for_streams, for_notifications;

/* No call destroys a user object. Its id goes when its destructor runs, or sooner if the program
 * releases one that no graph has held. */
static void forget_user_object(struct vgpu_job *job, uint64_t callback)
{
    const struct vgpu_handle *destructor = vgpu_handle_find_as(job, VGPU_CALLBACK, callback);
    if (destructor && destructor->destroys) {
        vgpu_objects_remove(&job->session->objects, destructor->destroys);
        vgpu_objects_remove(&job->session->objects, callback);
    }
}

static void announce(struct callback_thread *thread, const struct invocation *call)
{
    Vgpu__Cuda__VgpuCallbackRequest notification = VGPU__CUDA__VGPU_CALLBACK_REQUEST__INIT;
    notification.callback = call->callback;
    notification.status = (int32_t)call->status;
    notification.number = call->number;
    notification.detail = call->detail;
    struct vgpu_job job = vgpu_job_in_background(&thread->runner, "a callback");
    if (!call->number) {
        pthread_mutex_lock(&job.session->lock);
        forget_user_object(&job, call->callback);
        pthread_mutex_unlock(&job.session->lock);
    }
    vgpu_write_back_all_unlocked(&job);
    vgpu_output_forward_unlocked(&job);
    vgpu_job_send_now(&job, VGPU__CUDA__METHOD__METHOD_vgpuCallback, &notification.base);
}

static void *run_callback_thread(void *argument)
{
    struct callback_thread *thread = argument;
    for (;;) {
        pthread_mutex_lock(&thread->lock);
        while (TAILQ_EMPTY(&thread->unsent))
            pthread_cond_wait(&thread->changed, &thread->lock);
        struct invocation *call = TAILQ_FIRST(&thread->unsent), copy = *call;
        TAILQ_REMOVE(&thread->unsent, call, link);
        if (call->number) {
            TAILQ_INSERT_TAIL(&thread->running, call, link);
            vgpu_backlog_count_stream(thread->runner.session, 1);
        } else {
            free(call);
        }
        pthread_mutex_unlock(&thread->lock);
        announce(thread, &copy);
    }
    return NULL;
}

static CUresult start_callback_thread(struct vgpu_session *session,
                                      _Atomic(struct callback_thread *) *started)
{
    if (*started)
        return CUDA_SUCCESS;
    struct callback_thread *thread = calloc(1, sizeof *thread);
    if (!thread)
        return CUDA_ERROR_OUT_OF_MEMORY;
    thread->runner.session = session;
    pthread_mutex_init(&thread->lock, NULL);
    pthread_cond_init(&thread->changed, NULL);
    TAILQ_INIT(&thread->unsent);
    TAILQ_INIT(&thread->running);
    if (vgpu_thread_start("vgpu-callback", run_callback_thread, thread) != VGPU_OK) {
        free(thread);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *started = thread;
    return CUDA_SUCCESS;
}

CUresult vgpu_callbacks_prepare(struct vgpu_session *session)
{
    VGPU_CUDA_TRY(start_callback_thread(session, &for_streams));
    return start_callback_thread(session, &for_notifications);
}

uint64_t vgpu_callback_open(uint64_t id)
{
    struct callback_thread *thread = for_streams;
    uint64_t serial = ++thread->last_serial;
    struct open_callback *open = &thread->open[serial % OPEN_MAX];
    if (open->serial)
        return 0;
    open->id = id;
    open->serial = serial;
    return serial;
}

void vgpu_callback_cancel(uint64_t serial)
{
    for_streams->open[serial % OPEN_MAX].serial = 0;
}

bool vgpu_callback_is_open(uint64_t serial)
{
    return for_streams->open[serial % OPEN_MAX].serial == serial;
}

void vgpu_callback_await(uint64_t serial)
{
    struct callback_thread *thread = for_streams;
    pthread_mutex_lock(&thread->lock);
    while (vgpu_callback_is_open(serial))
        pthread_cond_wait(&thread->changed, &thread->lock);
    pthread_mutex_unlock(&thread->lock);
}

void vgpu_callback_begin(void *serial)
{
    struct callback_thread *thread = for_streams;
    struct open_callback *open = &thread->open[(uintptr_t)serial % OPEN_MAX];
    struct invocation *call = malloc(sizeof *call);
    if (!call)
        vgpu_session_end(VGPU_NO_MEMORY);
    pthread_mutex_lock(&thread->lock);
    *call =
        (struct invocation){.callback = open->id, .number = ++thread->last_number, .open = open};
    TAILQ_INSERT_TAIL(&thread->unsent, call, link);
    pthread_cond_broadcast(&thread->changed);
    pthread_mutex_unlock(&thread->lock);
}

static void invoke(void *id, CUresult status, uint64_t detail, bool waits)
{
    struct callback_thread *thread = waits ? for_streams : for_notifications;
    struct invocation *call = malloc(sizeof *call);
    if (!call)
        vgpu_session_end(VGPU_NO_MEMORY);
    pthread_mutex_lock(&thread->lock);
    *call = (struct invocation){.callback = (uintptr_t)id,
                                .status = status,
                                .detail = detail,
                                .number = waits ? ++thread->last_number : 0};
    TAILQ_INSERT_TAIL(&thread->unsent, call, link);
    pthread_cond_broadcast(&thread->changed);
    while (waits && !call->is_done)
        pthread_cond_wait(&thread->changed, &thread->lock);
    pthread_mutex_unlock(&thread->lock);
    if (waits)
        free(call);
}

void vgpu_callback_run(void *id)
{
    invoke(id, CUDA_SUCCESS, 0, true);
}

static void run_with_status(CUstream stream, CUresult status, void *id)
{
    (void)stream;
    invoke(id, status, 0, true);
}

void vgpu_callback_notify(void *id, CUresult status, uint64_t detail)
{
    invoke(id, status, detail, false);
}

void vgpu_callback_run_destructor(void *id)
{
    invoke(id, CUDA_SUCCESS, 0, false);
}

CUresult vgpu_serve_vgpuCallbackDone(struct vgpu_job *job, uint64_t number)
{
    struct callback_thread *thread = for_streams;
    if (!thread)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&thread->lock);
    struct invocation *found = TAILQ_FIRST(&thread->running);
    while (found && found->number != number)
        found = TAILQ_NEXT(found, link);
    if (found) {
        TAILQ_REMOVE(&thread->running, found, link);
        found->is_done = true;
        vgpu_backlog_count_stream(job->session, -1);
        pthread_cond_broadcast(&thread->changed);
    }
    CUresult result = found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    if (found && found->open) {
        found->open->serial = 0;
        free(found);
    }
    pthread_mutex_unlock(&thread->lock);
    return result;
}

void vgpu_callbacks_note_refusal(struct vgpu_job *job, const ProtobufCMessage *request,
                                 CUresult result)
{
    uint64_t id = 0;
    if (job->frame->method == VGPU__CUDA__METHOD__METHOD_cuLaunchHostFunc)
        id = ((const Vgpu__Cuda__CuLaunchHostFuncRequest *)request)->callback;
    else if (job->frame->method == VGPU__CUDA__METHOD__METHOD_cuStreamAddCallback)
        id = ((const Vgpu__Cuda__CuStreamAddCallbackRequest *)request)->id;
    if (!id || vgpu_job_is_waited(job))
        return;
    /* Nothing else could say that the callback will never run. */
    if (vgpu_callbacks_prepare(job->session) != CUDA_SUCCESS)
        vgpu_session_end(VGPU_NO_MEMORY);
    invoke((void *)(uintptr_t)id, result, 0, false);
}

CUresult vgpu_serve_cuStreamAddCallback(struct vgpu_job *job, CUstream hStream, unsigned int flags,
                                        uint64_t id)
{
    VGPU_CUDA_TRY(vgpu_callbacks_prepare(job->session));
    return VGPU_AWAY(job, vgpu_driver.cuStreamAddCallback(hStream, run_with_status,
                                                          (void *)(uintptr_t)id, flags));
}

CUresult vgpu_serve_cuUserObjectCreate(struct vgpu_job *job, CUuserObject *object_out,
                                       unsigned int initialRefcount, unsigned int flags,
                                       uint64_t callback)
{
    if (!object_out || !vgpu_id_is(callback, VGPU_CALLBACK))
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_callbacks_prepare(job->session));
    VGPU_CUDA_TRY(VGPU_AWAY(
        job, vgpu_driver.cuUserObjectCreate(object_out, (void *)(uintptr_t)callback,
                                            vgpu_callback_run_destructor, initialRefcount, flags)));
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
