#include "host/worker/core/queue.h"

#include <stdlib.h>

#include "codec/base/thread.h"
#include "host/worker/core/job.h"

void vgpu_queue_offer(struct vgpu_runner *runner)
{
    if (!runner->holds_queue)
        return;
    struct vgpu_session *session = runner->session;
    runner->holds_queue = false;
    /* `watch` reads the receiver's state, so nobody may take the queue before it is done. */
    pthread_mutex_lock(&session->offer_lock);
    session->queue_is_offered = true;
    vgpu_backlog_watch(session);
    pthread_mutex_unlock(&session->offer_lock);
}

void vgpu_queue_try_take(struct vgpu_runner *runner)
{
    if (runner->holds_queue)
        return;
    struct vgpu_session *session = runner->session;
    pthread_mutex_lock(&session->offer_lock);
    runner->holds_queue = session->queue_is_offered;
    session->queue_is_offered = false;
    pthread_mutex_unlock(&session->offer_lock);
    if (runner->holds_queue)
        vgpu_backlog_unwatch(session);
}

static struct vgpu_lane *open_lane(struct vgpu_session *session, uint32_t number)
{
    if (!session->lanes[number]) {
        struct vgpu_lane *lane = calloc(1, sizeof *lane);
        if (!lane)
            vgpu_session_end(VGPU_NO_MEMORY);
        lane->number = number;
        lane->runner.session = session;
        sem_init(&lane->turn, 0, 0);
        session->lanes[number] = lane;
    }
    return session->lanes[number];
}

static void *run_lane(void *argument);

/* The frame stays in the channel, and the lane's thread finds it there. */
static void hand_over(struct vgpu_runner *runner, struct vgpu_lane *lane)
{
    if (!lane->has_thread) {
        pthread_t thread;
        vgpu_session_require(vgpu_thread_start(&thread, "vgpu-lane", run_lane, lane));
        lane->has_thread = true;
    }
    runner->holds_queue = false;
    sem_post(&lane->turn);
}

static void serve_while_holding(struct vgpu_runner *runner)
{
    struct vgpu_session *session = runner->session;
    while (runner->holds_queue) {
        struct vgpu_frame frame;
        vgpu_session_require(vgpu_backlog_peek(session, &frame));
        struct vgpu_lane *lane = open_lane(session, frame.lane);
        if (vgpu_job_overtakes(&frame))
            vgpu_job_run_overtaking(runner, &frame);
        else if ((frame.flags & VGPU_FRAME_WAITED) && runner != &lane->runner)
            hand_over(runner, lane);
        else
            vgpu_job_run(runner, lane, &frame);
    }
}

static void *run_lane(void *argument)
{
    struct vgpu_lane *lane = argument;
    for (;;) {
        lane->runner.holds_queue = sem_wait(&lane->turn) == 0;
        serve_while_holding(&lane->runner);
    }
    return NULL;
}

/* It never runs a waited call, so one standby is always enough. */
static void *run_standby(void *argument)
{
    struct vgpu_runner *runner = argument;
    struct vgpu_transport *transport = runner->session->channel.transport;
    for (;;) {
        serve_while_holding(runner);
        transport->ops->await_watch(transport);
        vgpu_queue_try_take(runner);
    }
    return NULL;
}

vgpu_status vgpu_queue_start(struct vgpu_session *session)
{
    pthread_t thread;
    pthread_mutex_init(&session->offer_lock, NULL);
    session->standby.holds_queue = true;
    return vgpu_thread_start(&thread, "vgpu-standby", run_standby, &session->standby);
}
