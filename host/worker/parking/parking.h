/* Parks the session when the daemon says so, and wakes it for its next call. One thread makes the
 * driver's checkpoint calls.
 *
 * To pause, it sets the session's `holds_calls`, so that the queue's holder stops before its next
 * call, and waits for those under way. From then until it has woken, `is_driver_locked` is set: any
 * driver call would block, so no thread may make one. Callbacks, write-backs and writes to twins
 * need no driver, and go on. */
#ifndef VGPU_WORKER_PARKING_PARKING_H
#define VGPU_WORKER_PARKING_PARKING_H

#include "host/worker/core/job.h"

/* Does nothing unless the host parks. */
VGPU_MUST_CHECK vgpu_status vgpu_parking_start(struct vgpu_session *session);

/* For the queue's holder, with the session's lock, when it has begun a call and found
 * `holds_calls`. Returns once the session is awake. Releases the lock, but not the queue. */
void vgpu_parking_await_device(struct vgpu_session *session);

#endif
