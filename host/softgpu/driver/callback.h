/* The one thread on which the program's functions are called. */
#ifndef VGPU_SOFTGPU_DRIVER_CALLBACK_H
#define VGPU_SOFTGPU_DRIVER_CALLBACK_H

#include "host/softgpu/driver/stream.h"

/* One call. It belongs to the thread from when it is posted until `run` begins. */
struct soft_callback {
    struct soft_callback *next;
    void (*run)(struct soft_callback *callback);
};

/* Needs the driver's lock, and must have succeeded once before anything is posted. */
CUresult soft_callbacks_start(void);

/* Any thread may call these. */
void soft_callback_post(struct soft_callback *callback);
bool soft_in_callback(void);

/* May let go of the lock, as soft_submit does. */
CUresult soft_submit_host_function(struct soft_stream *stream, CUhostFn function, void *data);

#endif
