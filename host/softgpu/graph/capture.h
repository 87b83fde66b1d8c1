/* Stream capture, and the rules that it sets for other calls. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_GRAPH_CAPTURE_H
#define VGPU_SOFTGPU_GRAPH_CAPTURE_H

#include "host/softgpu/driver/launch.h"
#include "host/softgpu/graph/graph.h"

/* Each of these fails, and invalidates the captures in the way, unless the call may go on:
 * one that is potentially unsafe, one that waits for a whole context, and one that runs in or waits
 * for a stream without being captured. */
CUresult soft_capture_check_unsafe(void);
CUresult soft_capture_check_context(const struct soft_context *context);
CUresult soft_capture_check_stream(const struct soft_stream *stream);

/* What a query of an event gives that was last recorded in this capture. */
CUresult soft_capture_refuse_event(uint64_t capture_id);

/* For a stream that is capturing. `node` may be null. */
CUresult soft_capture_add(struct soft_stream *stream, CUgraphNodeParams *params,
                          struct soft_node **node);
CUresult soft_capture_launch(struct soft_stream *stream, const struct soft_request *request);
CUresult soft_capture_record(const struct soft_stream *stream, uint64_t *capture_id,
                             struct soft_frontier *frontier);

/* A wait in which the stream, the event or both are captured. */
CUresult soft_capture_wait(struct soft_stream *stream, uint64_t capture_id,
                           const struct soft_frontier *frontier);

/* For any stream that is being closed. */
void soft_capture_leave(struct soft_stream *stream);

void soft_frontier_clear(struct soft_frontier *frontier);

#endif
