#include "host/worker/pusher.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/thread.h"
#include "host/worker/delivery.h"

/* It polls, since waiting on one stream's event would hide another's, and may spin in the driver.
 */
#define SHORTEST_PAUSE (100 * VGPU_MICROSECOND)
#define LONGEST_PAUSE (4 * VGPU_MILLISECOND)

struct vgpu_pusher {
    struct vgpu_runner runner;
    struct vgpu_lane lane; /* only for its number, which notices do not need */
    pthread_cond_t wanted;
    bool is_wanted;
};

static void *push(void *argument)
{
    struct vgpu_pusher *pusher = argument;
    struct vgpu_session *session = pusher->runner.session;
    struct vgpu_job job = {.coder = {.arena = &pusher->runner.arena, .name = "a download"},
                           .session = session,
                           .runner = &pusher->runner,
                           .lane = &pusher->lane,
                           .frame = &(struct vgpu_frame){0}};
    pthread_mutex_lock(&session->lock);
    for (int64_t pause = 0;;) {
        size_t before = session->delivery_count;
        pusher->is_wanted = false;
        if (!vgpu_deliver_ready(&job)) {
            while (!pusher->is_wanted)
                pthread_cond_wait(&pusher->wanted, &session->lock);
            pause = 0;
            continue;
        }
        pause = pause && session->delivery_count >= before ? VGPU_MIN(2 * pause, LONGEST_PAUSE)
                                                           : SHORTEST_PAUSE;
        pthread_mutex_unlock(&session->lock);
        nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        pthread_mutex_lock(&session->lock);
    }
    return NULL;
}

void vgpu_pusher_wake(struct vgpu_session *session)
{
    struct vgpu_pusher *pusher = session->pusher;
    if (pusher) {
        pusher->is_wanted = true;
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
