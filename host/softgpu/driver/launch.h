/* The one path that every form of launch takes. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_LAUNCH_H
#define VGPU_SOFTGPU_DRIVER_LAUNCH_H

#include "host/softgpu/engine/engine.h"

struct soft_request {
    CUfunction function; /* or a CUkernel */
    CUstream stream;
    struct soft_shape shape;
    bool cooperative;
    void **params, **extra;
};

/* May let go of the lock, as soft_submit does. */
CUresult soft_launch(const struct soft_request *request);

#endif
