/* Where the client can't map the worker's pinned or managed pages, they are a twin of its own.
 * This takes in
 * what the client wrote, and delivers what the device wrote. Needs the session's lock. */
#ifndef VGPU_WORKER_TWIN_H
#define VGPU_WORKER_TWIN_H

#include "host/worker/job.h"

/* Sends every published range whose stream has reached it, and what has changed in tracked twins.
 * Not for posted jobs; it goes away. */
void vgpu_twin_deliver(struct vgpu_job *job);

/* The delivery lock, which keeps twins mapped and their events alive. Taking it goes away. */
void vgpu_twin_lock(struct vgpu_job *job);
void vgpu_twin_unlock(struct vgpu_job *job);

/* After the driver has destroyed the context. Needs the delivery lock too. */
void vgpu_twin_forget_events(struct vgpu_session *session, uint64_t context);

#endif
