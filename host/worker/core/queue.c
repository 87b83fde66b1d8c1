#include "host/worker/core/queue.h"

#include "host/worker/core/session.h"

void vgpu_queue_release(struct vgpu_runner *runner)
{
    if (!runner->holds_queue)
        return;
    struct vgpu_session *session = runner->session;
    runner->holds_queue = false;
    /* `watch` reads the receiver's state, so nobody may take the queue before it is done. */
    pthread_mutex_lock(&session->queue.lock);
    session->queue.is_released = true;
    vgpu_backlog_watch(session);
    pthread_mutex_unlock(&session->queue.lock);
}

void vgpu_queue_try_take(struct vgpu_runner *runner)
{
    if (runner->holds_queue)
        return;
    struct vgpu_session *session = runner->session;
    pthread_mutex_lock(&session->queue.lock);
    runner->holds_queue = session->queue.is_released;
    session->queue.is_released = false;
    pthread_mutex_unlock(&session->queue.lock);
    if (runner->holds_queue)
        vgpu_backlog_unwatch(session);
}
