/* Stream memory operations. Callers hold the driver's lock, except to pause. */
#ifndef VGPU_SOFTGPU_DRIVER_MEMOP_H
#define VGPU_SOFTGPU_DRIVER_MEMOP_H

#include "host/softgpu/driver/stream.h"

CUresult soft_memops_check(const CUstreamBatchMemOpParams *operations, unsigned count,
                           unsigned flags);

/* They have been checked. May let go of the lock, as soft_submit does. */
CUresult soft_memops_submit(struct soft_stream *stream, const CUstreamBatchMemOpParams *operations,
                            unsigned count);

/* One turn of a loop that polls memory; `turns` starts at 0. */
void soft_poll_pause(unsigned *turns);

#endif
