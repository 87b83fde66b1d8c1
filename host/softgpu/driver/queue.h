/* Work in order, run by a thread that starts with the first piece that needs it. In `async` mode a
 * piece may run once it is added, and in `lazy` mode once something has asked for it or it has
 * waited for 200 ms.
 *
 * Adding and closing need the driver's lock; the rest is for any thread. The queue's thread takes
 * work without any lock, and spins briefly before it sleeps, so a busy queue makes no system call.
 */
#ifndef VGPU_SOFTGPU_DRIVER_QUEUE_H
#define VGPU_SOFTGPU_DRIVER_QUEUE_H

#include "host/softgpu/engine/engine.h"

struct soft_queue;

/* The moment at which a queue has finished `count` pieces. With no queue, it has always passed.
 * A point holds a reference to its queue. */
struct soft_point {
    struct soft_queue *queue;
    uint64_t count;
};

/* What a running piece of work may use. */
struct soft_runner {
    struct soft_engine *engine;
    atomic_bool cancelled;
};

enum soft_manner {
    SOFT_QUEUED,
    SOFT_INSTANT,  /* so short that an idle queue does it under the lock */
    SOFT_BLOCKING, /* finished before the call returns, so it may use the caller's memory */
};

/* `data` and `bytes` are copied if the work is queued. `finish` always runs once, with or without
 * the lock, and even if `run` is skipped because the work was cancelled or refused. */
struct soft_work {
    void (*run)(const void *data, const void *bytes, struct soft_runner *runner);
    void (*finish)(const void *data);
    const void *data, *bytes;
    size_t data_size, byte_count;
    enum soft_manner manner;
    bool eager; /* the host may be watching for its effect, so adding it asks for it */
    const struct soft_point *after;
    size_t after_count;
};

struct soft_queue *soft_queue_create(void);

/* Drops the creator's reference. Work that is queued still runs. */
void soft_queue_close(struct soft_queue *queue);

/* Ends the running kernel, and skips all work from now on. */
void soft_queue_cancel(struct soft_queue *queue);

/* Lets go of the lock if the work blocks, runs inline or finds the queue full. Before that, it sets
 * `done`, unless null, to the point at which the work has finished. */
CUresult soft_queue_add(struct soft_queue *queue, const struct soft_work *work,
                        struct soft_point *done);

bool soft_queue_is_idle(const struct soft_queue *queue);

/* The point after all that has been added. Needs the lock. */
struct soft_point soft_queue_end(struct soft_queue *queue);

struct soft_point soft_point_hold(struct soft_point point);
void soft_point_drop(struct soft_point point);

/* Whether the point had passed. If not, the work before it is now asked for. */
bool soft_point_ask(struct soft_point point);

/* Without the lock. False if the deadline came first. */
bool soft_point_wait(struct soft_point point, int64_t deadline);

/* Without the lock: waits for work that is running inside some other thread's call. */
void soft_point_quiesce(struct soft_point point);

#endif
