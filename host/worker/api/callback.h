/* Runs the program's functions in stream order. The driver is given a function of the worker's,
 * which waits while a callback thread thread delivers what the stream has written so far, and the
 * client runs the program's. Destructors and notifications, for which no stream waits, have a
 * callback thread of their own, since they need the session's lock. */
#ifndef VGPU_WORKER_API_CALLBACK_H
#define VGPU_WORKER_API_CALLBACK_H

#include "host/worker/core/job.h"

/* Starts the callback threads if need be. Needs the session's lock. */
CUresult vgpu_callbacks_prepare(struct vgpu_session *session);

/* A CUhostFn whose argument is the id that the stub gave to the program's function. */
void vgpu_callback_run(void *id);
/* The same for a destructor. No stream waits for one, and the driver may run it inside any call. */
void vgpu_callback_destroy(void *id);

#endif
