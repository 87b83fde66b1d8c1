/* Times launches for a client's VGPU_TRACE, from its first vgpuTraceFetch on. A span is a launch
 * between two timed events. They are only ever queried, so nothing here waits for the device. */
#ifndef VGPU_WORKER_API_KERNEL_TRACE_H
#define VGPU_WORKER_API_KERNEL_TRACE_H

#include "host/worker/core/job.h"

struct vgpu_span;

/* With the session's lock. `function` is null for a graph, and `stream` is as in vgpu_job. Null if
 * the launch can't be timed. `end` takes null too, and returns `result`. */
struct vgpu_span *vgpu_span_begin(struct vgpu_job *job, CUfunction function, uint64_t context,
                                  uint64_t stream);
CUresult vgpu_span_end(struct vgpu_job *job, struct vgpu_span *span, CUresult result);

/* Between those, just before and after the driver's call, and without the lock. Both take null. */
void vgpu_span_record_start(struct vgpu_span *span, CUstream stream);
CUresult vgpu_span_record_end(struct vgpu_span *span, CUstream stream, CUresult result);

/* As VGPU_IN_TIME_SLICE, and traced if the client wants that. */
#define VGPU_LAUNCH(job, function, real_stream, launch)                                            \
    (!(job)->session->trace ? VGPU_IN_TIME_SLICE((job), (real_stream), (launch)) : ({              \
        struct vgpu_span *span_ =                                                                  \
            vgpu_span_begin((job), (function), (job)->stream_context, (job)->stream);              \
        vgpu_span_end((job), span_,                                                                \
                      VGPU_IN_TIME_SLICE((job), (real_stream),                                     \
                                         (vgpu_span_record_start(span_, (real_stream)),            \
                                          vgpu_span_record_end(span_, (real_stream), (launch))))); \
    }))

/* Before a call that may destroy the context, and after one that has. With the session's lock. */
void vgpu_kernel_trace_drain_context(struct vgpu_job *job, uint64_t context);
void vgpu_kernel_trace_forget_context(struct vgpu_session *session, uint64_t context);

#endif
