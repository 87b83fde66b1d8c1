/* Who reads the session's one ordered queue.
 *
 * One thread holds the queue at a time, and runs posted calls for any lane. A waited call runs on
 * its lane's own thread, which takes the queue with it. While that thread is in the driver the
 * queue is on offer, and a standby thread takes it if a frame arrives meanwhile; if none does, the
 * thread takes it back. So a program with one thread never changes threads here, and one that
 * waits holds up no other. */
#ifndef VGPU_WORKER_CORE_QUEUE_H
#define VGPU_WORKER_CORE_QUEUE_H

#include "host/worker/core/session.h"

VGPU_MUST_CHECK vgpu_status vgpu_queue_start(struct vgpu_session *session);

/* Both do nothing where there is nothing to do. */
void vgpu_queue_offer(struct vgpu_runner *runner);
void vgpu_queue_try_take(struct vgpu_runner *runner);

#endif
