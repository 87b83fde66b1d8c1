#include "host/worker/api/callback.h"

#include <stdlib.h>

#include "codec/base/thread.h"
#include "host/worker/api/user_object.h"
#include "host/worker/core/output.h"
#include "host/worker/memory/write_back.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

struct turn {
    TAILQ_ENTRY(turn) link;
    uint64_t callback;
    CUresult status;
    uint64_t detail;
    uint64_t number; /* zero if nothing waits for it, in which case the callback thread frees it */
    bool is_done;
};

struct callback_thread {
    struct vgpu_runner runner;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    TAILQ_HEAD(, turn) unsent, running;
    uint64_t last_number;
};

/* The driver's callbacks have one argument, which the id needs; and a process has one driver. */
static _Atomic(struct callback_thread *) for_streams, for_the_rest;

static void announce(struct callback_thread *callback_thread, const struct turn *turn)
{
    Vgpu__Cuda__VgpuCallbackRequest notification = VGPU__CUDA__VGPU_CALLBACK_REQUEST__INIT;
    notification.callback = turn->callback;
    notification.status = (int32_t)turn->status;
    notification.turn = turn->number;
    notification.detail = turn->detail;
    struct vgpu_job job = vgpu_job_in_background(&callback_thread->runner, "a callback");
    if (!turn->number) {
        pthread_mutex_lock(&job.session->lock);
        vgpu_user_object_destroyed(&job, turn->callback);
        pthread_mutex_unlock(&job.session->lock);
    }
    vgpu_write_back_all_unlocked(&job);
    vgpu_output_forward_unlocked(&job);
    vgpu_job_send_now(&job, VGPU__CUDA__METHOD__METHOD_vgpuCallback, &notification.base);
}

static void *run_callback_thread(void *argument)
{
    struct callback_thread *callback_thread = argument;
    for (;;) {
        pthread_mutex_lock(&callback_thread->lock);
        while (TAILQ_EMPTY(&callback_thread->unsent))
            pthread_cond_wait(&callback_thread->changed, &callback_thread->lock);
        struct turn *turn = TAILQ_FIRST(&callback_thread->unsent), copy = *turn;
        TAILQ_REMOVE(&callback_thread->unsent, turn, link);
        if (turn->number) {
            TAILQ_INSERT_TAIL(&callback_thread->running, turn, link);
            vgpu_backlog_count_stream(callback_thread->runner.session, 1);
        } else {
            free(turn);
        }
        pthread_mutex_unlock(&callback_thread->lock);
        announce(callback_thread, &copy);
    }
    return NULL;
}

static CUresult start_callback_thread(struct vgpu_session *session,
                                      _Atomic(struct callback_thread *) *started)
{
    if (*started)
        return CUDA_SUCCESS;
    struct callback_thread *callback_thread = calloc(1, sizeof *callback_thread);
    if (!callback_thread)
        return CUDA_ERROR_OUT_OF_MEMORY;
    callback_thread->runner.session = session;
    pthread_mutex_init(&callback_thread->lock, NULL);
    pthread_cond_init(&callback_thread->changed, NULL);
    TAILQ_INIT(&callback_thread->unsent);
    TAILQ_INIT(&callback_thread->running);
    pthread_t thread;
    if (vgpu_thread_start(&thread, "vgpu-callback", run_callback_thread, callback_thread) !=
        VGPU_OK) {
        free(callback_thread);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *started = callback_thread;
    return CUDA_SUCCESS;
}

CUresult vgpu_callbacks_prepare(struct vgpu_session *session)
{
    VGPU_CUDA_TRY(start_callback_thread(session, &for_streams));
    return start_callback_thread(session, &for_the_rest);
}

static void take_turn(void *id, CUresult status, uint64_t detail, bool waits)
{
    struct callback_thread *callback_thread = waits ? for_streams : for_the_rest;
    struct turn *turn = malloc(sizeof *turn);
    if (!turn)
        vgpu_session_end(VGPU_NO_MEMORY);
    pthread_mutex_lock(&callback_thread->lock);
    *turn = (struct turn){.callback = (uintptr_t)id,
                          .status = status,
                          .detail = detail,
                          .number = waits ? ++callback_thread->last_number : 0};
    TAILQ_INSERT_TAIL(&callback_thread->unsent, turn, link);
    pthread_cond_broadcast(&callback_thread->changed);
    while (waits && !turn->is_done)
        pthread_cond_wait(&callback_thread->changed, &callback_thread->lock);
    pthread_mutex_unlock(&callback_thread->lock);
    if (waits)
        free(turn);
}

void vgpu_callback_run(void *id)
{
    take_turn(id, CUDA_SUCCESS, 0, true);
}

static void run_with_status(CUstream stream, CUresult status, void *id)
{
    (void)stream;
    take_turn(id, status, 0, true);
}

void vgpu_callback_destroy(void *id)
{
    take_turn(id, CUDA_SUCCESS, 0, false);
}

static void notify(CUasyncNotificationInfo *info, void *id, CUasyncCallbackHandle handle)
{
    (void)handle;
    take_turn(id, (CUresult)info->type, info->info.overBudget.bytesOverBudget, false);
}

CUresult vgpu_serve_vgpuCallbackDone(struct vgpu_job *job, uint64_t turn)
{
    struct callback_thread *callback_thread = for_streams;
    if (!callback_thread)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&callback_thread->lock);
    struct turn *found = TAILQ_FIRST(&callback_thread->running);
    while (found && found->number != turn)
        found = TAILQ_NEXT(found, link);
    if (found) {
        TAILQ_REMOVE(&callback_thread->running, found, link);
        found->is_done = true;
        vgpu_backlog_count_stream(job->session, -1);
        pthread_cond_broadcast(&callback_thread->changed);
    }
    pthread_mutex_unlock(&callback_thread->lock);
    return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult vgpu_serve_cuLaunchHostFunc(struct vgpu_job *job, CUstream hStream, uint64_t callback)
{
    VGPU_CUDA_TRY(vgpu_callbacks_prepare(job->session));
    return VGPU_AWAY(
        job, vgpu_driver.cuLaunchHostFunc(hStream, vgpu_callback_run, (void *)(uintptr_t)callback));
}

CUresult vgpu_serve_cuStreamAddCallback(struct vgpu_job *job, CUstream hStream, unsigned int flags,
                                        uint64_t id)
{
    VGPU_CUDA_TRY(vgpu_callbacks_prepare(job->session));
    return VGPU_AWAY(job, vgpu_driver.cuStreamAddCallback(hStream, run_with_status,
                                                          (void *)(uintptr_t)id, flags));
}

CUresult vgpu_serve_cuDeviceRegisterAsyncNotification(struct vgpu_job *job, CUdevice device,
                                                      CUasyncCallbackHandle *callback)
{
    VGPU_CUDA_TRY(vgpu_callbacks_prepare(job->session));
    return VGPU_AWAY(job, vgpu_driver.cuDeviceRegisterAsyncNotification(
                              device, notify, (void *)(uintptr_t)job->new_id, callback));
}
