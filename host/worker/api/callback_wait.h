/* Puts off a stream's wait for a host function until something depends on it.
 *
 * A host function takes a round trip, and the driver runs one at a time. Frameworks use them to
 * learn that work is done, several in a step, and most are followed only by events and further host
 * functions. The client runs them in the order in which they are announced, so those need not wait.
 *
 * So in a non-blocking stream, a host function is only announced, and the stream *owes* a wait for
 * it. The debt passes to events that are recorded there, and to streams that wait for those. Any
 * other use of a stream first queues the wait, unless the function has returned by then. So does
 * any call that could wait for the whole context. All of this needs the session's lock. */
#ifndef VGPU_WORKER_API_CALLBACK_WAIT_H
#define VGPU_WORKER_API_CALLBACK_WAIT_H

#include "host/worker/core/handles.h"

/* For a call that names a stream while there are debts, or an event that may owe. It releases the
 * lock, but not the queue. A failure goes to the job's coder. */
void vgpu_callback_waits_note_use(struct vgpu_job *job, uint64_t id);

/* Queues the waits of all streams. It releases the lock, but not the queue. */
CUresult vgpu_callback_waits_queue_all(struct vgpu_job *job);

#endif
