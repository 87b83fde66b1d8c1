#include "stub/cuda/core/thread.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "proto/cuda.pb-c.h"
#include "stub/cuda/core/hooks.h"

static _Thread_local struct vgpu_thread *self;
static pthread_once_t key_once = PTHREAD_ONCE_INIT;
static pthread_key_t key;
static bool has_key;
static _Atomic uint64_t started_count;
static atomic_uint live_count, held_count;

/* Another key's destructor may call CUDA after this. The thread then starts afresh. */
static void thread_destroy(void *argument)
{
    struct vgpu_thread *thread = argument;
    for (size_t i = 0; i < VGPU_HOST_MAX && vgpu_process.phase != VGPU_FORKED; i++) {
        if (!thread->lanes[i])
            continue;
        vgpu_hooks.end_thread(vgpu_process.hosts[i]);
        struct vgpu_session *session = &vgpu_process.hosts[i]->session;
        struct vgpu_outgoing frame = {.method = VGPU__CUDA__METHOD__METHOD_vgpuLaneClose};
        if (vgpu_session_post(session, thread->lanes[i], &frame) == VGPU_OK)
            vgpu_session_close_lane(session, thread->lanes[i]);
    }
    vgpu_arena_fini(&thread->arena);
    vgpu_arena_fini(&thread->capture_info);
    free(thread->below);
    free(thread);
    live_count--;
    self = NULL;
}

static void make_key(void)
{
    has_key = pthread_key_create(&key, thread_destroy) == 0;
}

struct vgpu_thread *vgpu_thread_self(void)
{
    if (self)
        return self;
    pthread_once(&key_once, make_key);
    self = calloc(1, sizeof *self);
    live_count += self != NULL;
    if (self)
        self->number = ++started_count;
    if (self && has_key)
        pthread_setspecific(key, self);
    return self;
}

void vgpu_thread_hold_back(void)
{
    held_count++;
    nanosleep(&(struct timespec){.tv_nsec = 500 * VGPU_MILLISECOND}, NULL);
    held_count--;
}

bool vgpu_threads_are_held_back(void)
{
    return held_count + 1 >= live_count;
}

struct vgpu_lane *vgpu_thread_lane(struct vgpu_thread *thread, struct vgpu_host *host)
{
    struct vgpu_lane **lane = &thread->lanes[host->index];
    if (!*lane)
        *lane = vgpu_session_open_lane(&host->session);
    if (!*lane)
        vgpu_log(VGPU_LOG_ERROR, "at most %d live threads may use CUDA; let some end first",
                 VGPU_LANE_MAX);
    return *lane;
}

struct vgpu_own_stream *vgpu_thread_own_stream(struct vgpu_thread *thread)
{
    for (size_t i = 0; i < VGPU_COUNT(thread->own_streams); i++) {
        if (!thread->own_streams[i].context)
            thread->own_streams[i].context = thread->current;
        if (thread->own_streams[i].context == thread->current)
            return &thread->own_streams[i];
    }
    return NULL;
}

CUresult vgpu_thread_push(struct vgpu_thread *thread, uint64_t context)
{
    if (thread->current && thread->below_count == thread->below_capacity) {
        size_t capacity = thread->below_capacity ? 2 * thread->below_capacity : 8;
        uint64_t *larger = NULL;
        if (capacity <= VGPU_CONTEXT_STACK_MAX)
            larger = realloc(thread->below, capacity * sizeof *larger);
        else
            vgpu_log(VGPU_LOG_ERROR, "a thread may have pushed at most %d contexts; pop some first",
                     VGPU_CONTEXT_STACK_MAX);
        if (!larger)
            return CUDA_ERROR_OUT_OF_MEMORY;
        thread->below = larger;
        thread->below_capacity = capacity;
    }
    if (thread->current)
        thread->below[thread->below_count++] = thread->current;
    thread->current = context;
    return CUDA_SUCCESS;
}

void vgpu_thread_pop(struct vgpu_thread *thread)
{
    thread->current = thread->below_count ? thread->below[--thread->below_count] : 0;
}
