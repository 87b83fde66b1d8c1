/* Streams. The stub picks their ids, so creating one takes no round trip. */
#ifndef VGPU_STUB_API_STREAM_H
#define VGPU_STUB_API_STREAM_H

#include "stub/cuda/core/object.h"

/* The context that a stream's work runs in, or the driver's error. A default stream's is the
 * thread's current one. */
CUresult vgpu_stream_context(struct vgpu_call *call, CUstream stream, struct vgpu_item **context);

static inline bool vgpu_stream_is_legacy(const struct vgpu_call *call, CUstream stream)
{
    return stream == CU_STREAM_LEGACY || (!stream && !(call->flags & VGPU_CALL_PER_THREAD));
}

/* This takes a round trip only while some capture is open. */
bool vgpu_stream_is_capturing(struct vgpu_call *call, CUstream stream);

/* A synchronize that is the stub's own idea, and so must not spoil another stream's capture. */
CUresult vgpu_stream_synchronize(struct vgpu_call *call, CUstream stream);

/* Around calls of the stub's own that would be unsafe during a capture. `restore` takes and returns
 * their result. */
CUresult vgpu_capture_relax(struct vgpu_call *call);
CUresult vgpu_capture_restore(struct vgpu_call *call, CUresult result);

#endif
