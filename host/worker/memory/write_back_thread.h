/* A thread that sends large downloads as they complete, so that they cross the network while the
 * device and the program do other work. It only ever saves time: a reply that proves a download
 * complete sends whatever is left of it. */
#ifndef VGPU_WORKER_MEMORY_WRITE_BACK_THREAD_H
#define VGPU_WORKER_MEMORY_WRITE_BACK_THREAD_H

#include "host/worker/core/session.h"

/* Starts it if need be. Needs `twin_lock`. */
void vgpu_write_back_thread_wake(struct vgpu_session *session);

#endif
