/* Runs the program's functions in stream order. The driver calls a function of the worker's, which
 * blocks while a callback thread sends the write-backs so far and the client runs the program's
 * function. No stream waits for destructors and notifications. They have a second callback thread,
 * because they need the session's lock. */
#ifndef VGPU_WORKER_API_CALLBACK_H
#define VGPU_WORKER_API_CALLBACK_H

#include "host/worker/core/job.h"

/* Starts the callback threads unless they are running. Needs the session's lock. */
CUresult vgpu_callbacks_prepare(struct vgpu_session *session);

/* A host function that no stream is to wait for as yet; see callback_wait.h. `open` gives it a
 * serial number, or zero if too many are open. That stays open until the client has run the
 * function, or until `cancel`, which is for one that the driver refused. `open` needs the session's
 * lock. */
uint64_t vgpu_callback_open(uint64_t id);
void vgpu_callback_cancel(uint64_t serial);
bool vgpu_callback_is_open(uint64_t serial);
void vgpu_callback_await(uint64_t serial);
/* The CUhostFn for it, which returns at once. */
void vgpu_callback_begin(void *serial);

/* The rest are for the driver to call. `id` is what the stub calls the program's function. */

/* A CUhostFn. It returns once the client has run the function. */
void vgpu_callback_run(void *id);

/* These return at once, since the driver may call them from inside any other call. */
void vgpu_callback_run_destructor(void *id);
void vgpu_callback_notify(void *id, CUresult status, uint64_t detail);

/* For every job that fails. The program takes a posted callback for added, so its refusal is as a
 * fault before its turn: a stream's callback runs with the error, and the client forgets a host
 * function. */
void vgpu_callbacks_note_refusal(struct vgpu_job *job, const ProtobufCMessage *request,
                                 CUresult result);

#endif
