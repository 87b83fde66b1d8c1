/* Which thread reads the session's one ordered queue of calls.
 *
 * One thread holds the queue at a time, and runs posted calls for any lane. A waited call runs on
 * its lane's own thread, which takes the queue with it. That thread releases the queue while it is
 * in the driver. If a frame arrives meanwhile, a standby thread takes the queue; otherwise the
 * lane's thread takes it back. So a program with one thread never changes threads here, and a
 * thread that waits holds up no other. dispatch.c runs these threads. */
#ifndef VGPU_WORKER_CORE_QUEUE_H
#define VGPU_WORKER_CORE_QUEUE_H

#include "host/worker/core/backlog.h"
#include "host/worker/core/lane.h"

struct vgpu_queue {
    pthread_mutex_t lock; /* guards `is_released` */
    bool is_released;
    struct vgpu_runner standby;
    struct vgpu_backlog backlog;
    struct vgpu_lane *lanes[VGPU_LANE_MAX]; /* belongs to the thread that holds the queue */
};

/* Does nothing unless the runner holds the queue. */
void vgpu_queue_release(struct vgpu_runner *runner);

/* Takes the queue unless another thread holds it. */
void vgpu_queue_try_take(struct vgpu_runner *runner);

#endif
