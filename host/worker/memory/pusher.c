#include "host/worker/memory/pusher.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/thread.h"
#include "host/worker/memory/delivery.h"

#define SHORTEST_PAUSE (100 * VGPU_MICROSECOND)
#define LONGEST_PAUSE (4 * VGPU_MILLISECOND)

struct vgpu_pusher {
    struct vgpu_runner runner;
    pthread_cond_t wanted;
};

static void *push(void *argument)
{
    struct vgpu_pusher *pusher = argument;
    struct vgpu_session *session = pusher->runner.session;
    struct vgpu_job job = {.coder = {.arena = &pusher->runner.arena, .name = "a download"},
                           .session = session,
                           .runner = &pusher->runner};
    pthread_mutex_lock(&session->twin_lock);
    for (int64_t pause = 0;;) {
        for (; !vgpu_deliveries_have_eager(session); pause = 0)
            pthread_cond_wait(&pusher->wanted, &session->twin_lock);
        size_t before = session->delivery_count;
        pthread_mutex_unlock(&session->twin_lock);
        if (pause)
            nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        vgpu_deliver_ready(&job);
        pthread_mutex_lock(&session->twin_lock);
        pause = pause && session->delivery_count >= before ? VGPU_MIN(2 * pause, LONGEST_PAUSE)
                                                           : SHORTEST_PAUSE;
    }
    return NULL;
}

void vgpu_pusher_wake(struct vgpu_session *session)
{
    struct vgpu_pusher *pusher = session->pusher;
    if (pusher) {
        pthread_cond_signal(&pusher->wanted);
        return;
    }
    pusher = calloc(1, sizeof *pusher);
    if (!pusher)
        return;
    pusher->runner.session = session;
    pthread_cond_init(&pusher->wanted, NULL);
    pthread_t thread;
    if (vgpu_thread_start(&thread, "vgpu-pusher", push, pusher) == VGPU_OK)
        session->pusher = pusher;
    else
        free(pusher);
}
