#include "host/worker/memory/write_back_thread.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/thread.h"
#include "host/worker/memory/write_back.h"

#define SHORTEST_PAUSE (100 * VGPU_MICROSECOND)
#define LONGEST_PAUSE (4 * VGPU_MILLISECOND)

struct vgpu_write_back_thread {
    struct vgpu_runner runner;
    pthread_cond_t wanted;
};

static void *push(void *argument)
{
    struct vgpu_write_back_thread *write_back_thread = argument;
    struct vgpu_session *session = write_back_thread->runner.session;
    struct vgpu_job job = {
        .coder = {.arena = &write_back_thread->runner.arena, .name = "a download"},
        .session = session,
        .runner = &write_back_thread->runner};
    pthread_mutex_lock(&session->twin_lock);
    for (int64_t pause = 0;;) {
        for (; !vgpu_write_backs_have_eager(session); pause = 0)
            pthread_cond_wait(&write_back_thread->wanted, &session->twin_lock);
        size_t before = session->write_back_count;
        pthread_mutex_unlock(&session->twin_lock);
        if (pause)
            nanosleep(&(struct timespec){.tv_nsec = pause}, NULL);
        vgpu_write_back_ready(&job);
        pthread_mutex_lock(&session->twin_lock);
        pause = pause && session->write_back_count >= before ? VGPU_MIN(2 * pause, LONGEST_PAUSE)
                                                             : SHORTEST_PAUSE;
    }
    return NULL;
}

void vgpu_write_back_thread_wake(struct vgpu_session *session)
{
    struct vgpu_write_back_thread *write_back_thread = session->write_back_thread;
    if (write_back_thread) {
        pthread_cond_signal(&write_back_thread->wanted);
        return;
    }
    write_back_thread = calloc(1, sizeof *write_back_thread);
    if (!write_back_thread)
        return;
    write_back_thread->runner.session = session;
    pthread_cond_init(&write_back_thread->wanted, NULL);
    pthread_t thread;
    if (vgpu_thread_start(&thread, "vgpu-write-back", push, write_back_thread) == VGPU_OK)
        session->write_back_thread = write_back_thread;
    else
        free(write_back_thread);
}
