/* What the driver keeps for each of the program's threads. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_THREAD_H
#define VGPU_SOFTGPU_DRIVER_THREAD_H

#include <cuda.h>
#include <stdint.h>

/* The top of the stack of contexts, or null. It may have been destroyed since. */
CUcontext soft_thread_current(void);
CUresult soft_thread_push(CUcontext context);
CUcontext soft_thread_pop(void);

CUstreamCaptureMode soft_thread_capture_mode(void);

/* Never 0 unless out of resources. The thread's own streams are closed when it exits. */
uint64_t soft_thread_identity(void);

#endif
