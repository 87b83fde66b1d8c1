/* The one path that every form of launch takes. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_LAUNCH_H
#define VGPU_SOFTGPU_DRIVER_LAUNCH_H

#include "host/softgpu/driver/cluster.h"
#include "host/softgpu/driver/stream.h"

struct soft_request {
    CUfunction function; /* or a CUkernel */
    CUstream stream;
    struct soft_shape shape;
    bool cooperative;
    void **params, **extra;
    const CUlaunchAttribute *attributes; /* checked already; a capture keeps them */
    unsigned attribute_count;
    struct soft_cluster cluster;
};

/* Checks the shape and gathers the parameters. The request's function, stream and cluster are not
 * used: a graph's node gets its cluster later. */
CUresult soft_launch_prepare(const struct soft_view *view, const struct soft_request *request,
                             uint8_t *params);

/* These may let go of the lock, as soft_submit does. The first takes what has been prepared. */
CUresult soft_launch_submit(struct soft_stream *stream, const struct soft_function *function,
                            const struct soft_request *request, const void *params);
CUresult soft_launch(const struct soft_request *request);

#endif
