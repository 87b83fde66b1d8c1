/* What the rest of the stub needs of streams: their contexts, whether they are being captured, and
 * the calls on them that it makes on its own account. */
#ifndef VGPU_STUB_CORE_STREAM_STATE_H
#define VGPU_STUB_CORE_STREAM_STATE_H

#include "stub/cuda/core/object.h"

/* The context that a stream's work runs in, or the driver's error. A default stream's is the
 * thread's current one. */
CUresult vgpu_stream_context(struct vgpu_call *call, CUstream stream, struct vgpu_item **context);

static inline bool vgpu_stream_is_legacy(const struct vgpu_call *call, CUstream stream)
{
    return stream == CU_STREAM_LEGACY || (!stream && !(call->flags & VGPU_CALL_PER_THREAD));
}

/* The stub picks a stream's id, so neither takes a round trip. */
CUresult vgpu_stream_create(struct vgpu_call *call, CUstream *stream, unsigned flags, int priority);
CUresult vgpu_stream_destroy(struct vgpu_call *call, CUstream stream);

/* This takes a round trip only while a capture is in doubt. */
bool vgpu_stream_is_capturing(struct vgpu_call *call, CUstream stream);

/* A synchronize that is the stub's own idea, and so must not spoil another stream's capture. */
CUresult vgpu_stream_synchronize(struct vgpu_call *call, CUstream stream);

/* Around calls of the stub's own that would be unsafe during a capture. `restore` takes and returns
 * their result. */
CUresult vgpu_capture_relax(struct vgpu_call *call);
CUresult vgpu_capture_restore(struct vgpu_call *call, CUresult result);

#endif
