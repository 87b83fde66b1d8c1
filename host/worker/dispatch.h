/* The life of a call: the threads that read the queue (core/queue.h), the call's generated handler,
 * and what must reach the client before the reply. */
#ifndef VGPU_WORKER_DISPATCH_H
#define VGPU_WORKER_DISPATCH_H

#include "host/worker/core/session.h"

/* Starts serving the session's channel. */
VGPU_MUST_CHECK vgpu_status vgpu_dispatch_start(struct vgpu_session *session);

#endif
