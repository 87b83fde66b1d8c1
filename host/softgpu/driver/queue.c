#include "host/softgpu/driver/queue.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/settings.h"

enum {
    DEPTH_MAX = 1024,
    TASK_MIN = 256,
    CACHE_LINE = 64,
};

#define SPIN_TIME (50 * VGPU_MICROSECOND)
#define YIELD_TIME (2 * VGPU_MICROSECOND)
#define CANCEL_CHECK_TIME (100 * VGPU_MILLISECOND)
#define LAZY_DELAY (200 * VGPU_MILLISECOND)
#define NOBODY_WAITS UINT64_MAX

struct task {
    struct task *next; /* published by `released` or `withheld` */
    uint64_t number;
    int64_t due; /* if it is withheld: when it starts unasked */
    size_t capacity;
    struct soft_work work;
    alignas(16) unsigned char storage[];
};

/* Tasks form one list. The thread stands on the last that it finished, and whoever adds work
 * reuses those before it. What each side writes has cache lines of its own. */
struct soft_queue { /* NOLINT(clang-analyzer-optin.performance.Padding) */
    atomic_uint references;
    struct task *oldest, *newest;
    uint64_t added;
    bool has_thread;

    alignas(CACHE_LINE) atomic_uint_least64_t released; /* how many may run */
    atomic_uint_least64_t withheld;                     /* the last that was not released at once */
    atomic_bool sleeping, closed;

    alignas(CACHE_LINE) atomic_uint_least64_t finished;
    atomic_uint_least64_t wake_at; /* the least count that a sleeping waiter wants */

    alignas(CACHE_LINE) pthread_mutex_t running; /* held by whoever uses `runner` */
    struct soft_runner runner;
    struct task *cursor;
    pthread_mutex_t sleep;
    pthread_cond_t work_came, work_finished;
};

struct soft_queue *soft_queue_create(void)
{
    struct soft_queue *queue = aligned_alloc(CACHE_LINE, sizeof *queue);
    struct task *first = calloc(1, sizeof *first);
    struct soft_engine *engine = soft_engine_create();
    if (!queue || !first || !engine) {
        free(queue);
        free(first);
        soft_engine_destroy(engine);
        return NULL;
    }
    *queue = (struct soft_queue){.references = 1,
                                 .oldest = first,
                                 .newest = first,
                                 .cursor = first,
                                 .wake_at = NOBODY_WAITS,
                                 .runner.engine = engine,
                                 .running = PTHREAD_MUTEX_INITIALIZER,
                                 .sleep = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&queue->work_came, &monotonic);
    pthread_cond_init(&queue->work_finished, &monotonic);
    pthread_condattr_destroy(&monotonic);
    return queue;
}

static void drop_queue(struct soft_queue *queue)
{
    if (!queue || --queue->references)
        return;
    for (struct task *task; (task = queue->oldest); free(task))
        queue->oldest = task->next;
    soft_engine_destroy(queue->runner.engine);
    pthread_cond_destroy(&queue->work_finished);
    pthread_cond_destroy(&queue->work_came);
    pthread_mutex_destroy(&queue->sleep);
    pthread_mutex_destroy(&queue->running);
    free(queue);
}

struct soft_point soft_point_hold(struct soft_point point)
{
    if (point.queue)
        point.queue->references++;
    return point;
}

void soft_point_drop(struct soft_point point)
{
    drop_queue(point.queue);
}

struct soft_point soft_queue_end(struct soft_queue *queue)
{
    return soft_point_hold((struct soft_point){queue, queue->added});
}

bool soft_queue_is_idle(const struct soft_queue *queue)
{
    return queue->finished == queue->added;
}

/* Pairs with `await_work`: each side writes its own flag and then reads the other's. */
static void wake(struct soft_queue *queue)
{
    if (!queue->sleeping || !atomic_exchange(&queue->sleeping, false))
        return;
    pthread_mutex_lock(&queue->sleep);
    pthread_mutex_unlock(&queue->sleep);
    pthread_cond_signal(&queue->work_came);
}

static void release(struct soft_queue *queue, uint64_t count)
{
    uint64_t released = queue->released;
    while (released < count && !atomic_compare_exchange_weak(&queue->released, &released, count))
        continue;
    wake(queue);
}

/* Gives the processor away now and then, since whoever it waits for may need it. */
static bool spin_until(const atomic_uint_least64_t *counter, uint64_t count)
{
    if (*counter >= count)
        return true;
    int64_t start = vgpu_now(), yielded = start;
    for (int64_t now = start; now - start < SPIN_TIME; now = vgpu_now()) {
        if (*counter >= count)
            return true;
        if (now - yielded > YIELD_TIME) {
            sched_yield();
            yielded = vgpu_now();
        }
    }
    return false;
}

/* With `sleep` held. False if the deadline came first. */
static bool sleep_on(struct soft_queue *queue, pthread_cond_t *condition, int64_t deadline)
{
    struct timespec until = {deadline / VGPU_SECOND, deadline % VGPU_SECOND};
    return (deadline == VGPU_NEVER ? pthread_cond_wait(condition, &queue->sleep)
                                   : pthread_cond_timedwait(condition, &queue->sleep, &until)) == 0;
}

bool soft_point_ask(struct soft_point point)
{
    if (!point.queue || point.queue->finished >= point.count)
        return true;
    release(point.queue, point.count);
    return false;
}

bool soft_point_wait(struct soft_point point, int64_t deadline)
{
    struct soft_queue *queue = point.queue;
    if (soft_point_ask(point) || spin_until(&queue->finished, point.count))
        return true;
    pthread_mutex_lock(&queue->sleep);
    do {
        if (queue->wake_at > point.count)
            queue->wake_at = point.count;
    } while (queue->finished < point.count && sleep_on(queue, &queue->work_finished, deadline));
    pthread_mutex_unlock(&queue->sleep);
    return queue->finished >= point.count;
}

void soft_point_quiesce(struct soft_point point)
{
    pthread_mutex_lock(&point.queue->running);
    pthread_mutex_unlock(&point.queue->running);
}

/* Pairs with `soft_point_wait` in the same way. */
static void announce(struct soft_queue *queue, uint64_t finished)
{
    queue->finished = finished;
    if (finished < queue->wake_at)
        return;
    pthread_mutex_lock(&queue->sleep);
    queue->wake_at = NOBODY_WAITS;
    pthread_mutex_unlock(&queue->sleep);
    pthread_cond_broadcast(&queue->work_finished);
}

static void perform(struct soft_queue *queue, const struct soft_work *work)
{
    if (work->run && !queue->runner.cancelled)
        work->run(work->data, work->bytes, &queue->runner);
    if (work->finish)
        work->finish(work->data);
}

static void run_task(struct soft_queue *queue, const struct task *task)
{
    for (size_t i = 0; i < task->work.after_count; i++) {
        while (!queue->runner.cancelled &&
               !soft_point_wait(task->work.after[i], vgpu_now() + CANCEL_CHECK_TIME))
            continue;
        soft_point_drop(task->work.after[i]);
    }
    pthread_mutex_lock(&queue->running);
    perform(queue, &task->work);
    pthread_mutex_unlock(&queue->running);
}

/* Waits until the next piece is released or due. False once the queue is closed and has no more. */
static bool await_work(struct soft_queue *queue, uint64_t number)
{
    if (spin_until(&queue->released, number))
        return true;
    bool is_due = false;
    pthread_mutex_lock(&queue->sleep);
    for (queue->sleeping = true; !is_due && !queue->closed && queue->released < number;
         queue->sleeping = true)
        is_due = !sleep_on(queue, &queue->work_came,
                           queue->withheld < number ? VGPU_NEVER : queue->cursor->next->due);
    queue->sleeping = false;
    pthread_mutex_unlock(&queue->sleep);
    if (is_due)
        release(queue, number);
    return queue->released >= number;
}

static void *serve(void *argument)
{
    struct soft_queue *queue = argument;
    while (await_work(queue, queue->cursor->number + 1)) {
        for (uint64_t released = queue->released; queue->cursor->number < released;) {
            queue->cursor = queue->cursor->next;
            run_task(queue, queue->cursor);
            announce(queue, queue->cursor->number);
        }
    }
    drop_queue(queue);
    return NULL;
}

/* Detached, so that a kernel that never ends doesn't keep the process from exiting. */
static bool start_thread(struct soft_queue *queue)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    queue->references++;
    queue->has_thread = pthread_create(&thread, NULL, serve, queue) == 0;
    if (queue->has_thread)
        pthread_detach(thread);
    else
        queue->references--;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return queue->has_thread;
}

void soft_queue_close(struct soft_queue *queue)
{
    release(queue, queue->added);
    queue->closed = true;
    wake(queue);
    drop_queue(queue);
}

void soft_queue_cancel(struct soft_queue *queue)
{
    queue->runner.cancelled = true;
}

static struct task *take_task(struct soft_queue *queue, size_t size)
{
    size = size < TASK_MIN ? TASK_MIN : size;
    struct task *task = queue->oldest;
    if (task->number < queue->finished) {
        queue->oldest = task->next;
        if (task->capacity >= size && task->capacity / 2 < size)
            return task;
        free(task);
    }
    task = malloc(sizeof *task + size);
    if (task)
        task->capacity = size;
    return task;
}

static bool append(struct soft_queue *queue, const struct soft_work *work)
{
    size_t data_at = work->after_count * sizeof *work->after;
    size_t bytes_at = ptx_align(data_at + work->data_size, 16);
    struct task *task = queue->has_thread || start_thread(queue)
                            ? take_task(queue, bytes_at + work->byte_count)
                            : NULL;
    if (!task)
        return false;
    struct soft_point *after = (struct soft_point *)task->storage;
    for (size_t i = 0; i < work->after_count; i++)
        after[i] = soft_point_hold(work->after[i]);
    task->work = *work;
    task->work.after = after;
    if (work->data_size)
        task->work.data = memcpy(task->storage + data_at, work->data, work->data_size);
    if (work->byte_count)
        task->work.bytes = memcpy(task->storage + bytes_at, work->bytes, work->byte_count);
    task->next = NULL;
    task->number = ++queue->added;
    bool withholds = soft_settings.mode != SOFT_ASYNC && !work->eager;
    task->due = withholds ? vgpu_now() + LAZY_DELAY : 0;
    queue->newest->next = task;
    queue->newest = task;
    if (withholds) {
        queue->withheld = queue->added;
        wake(queue);
    } else {
        release(queue, queue->added);
    }
    return true;
}

static bool could_start_now(const struct soft_queue *queue, const struct soft_work *work)
{
    for (size_t i = 0; i < work->after_count; i++)
        if (work->after[i].queue && work->after[i].queue->finished < work->after[i].count)
            return false;
    return soft_queue_is_idle(queue);
}

/* Does the work on the calling thread, if that is what the mode asks or saves two wake-ups. */
static bool run_here(struct soft_queue *queue, const struct soft_work *work)
{
    bool is_inline = soft_settings.mode == SOFT_INLINE;
    if (!is_inline && (work->manner == SOFT_QUEUED || !could_start_now(queue, work)))
        return false;
    if (work->manner == SOFT_INSTANT) {
        if (soft_settings.mode != SOFT_LAZY)
            perform(queue, work);
        return soft_settings.mode != SOFT_LAZY;
    }
    /* Taken before the driver's lock goes, so that work added later runs later. */
    bool taken = pthread_mutex_trylock(&queue->running) == 0;
    if (!taken && !is_inline)
        return false;
    queue->references++;
    soft_unlock();
    if (!taken)
        pthread_mutex_lock(&queue->running);
    perform(queue, work);
    pthread_mutex_unlock(&queue->running);
    drop_queue(queue);
    soft_lock();
    return true;
}

CUresult soft_queue_add(struct soft_queue *queue, const struct soft_work *work,
                        struct soft_point *done)
{
    if (done)
        *done = (struct soft_point){0};
    if (run_here(queue, work))
        return work->manner == SOFT_BLOCKING ? soft_sticky_fault() : CUDA_SUCCESS;
    if (!append(queue, work)) {
        if (work->finish)
            work->finish(work->data);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (done)
        *done = soft_queue_end(queue);
    if (work->manner != SOFT_BLOCKING && queue->added - queue->finished <= DEPTH_MAX)
        return CUDA_SUCCESS;
    struct soft_point point = soft_queue_end(queue);
    if (work->manner != SOFT_BLOCKING)
        point.count -= DEPTH_MAX / 2;
    soft_unlock();
    soft_point_wait(point, VGPU_NEVER);
    soft_point_drop(point);
    soft_lock();
    return work->manner == SOFT_BLOCKING ? soft_sticky_fault() : CUDA_SUCCESS;
}
