/* Events. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_EVENT_H
#define VGPU_SOFTGPU_DRIVER_EVENT_H

#include "host/softgpu/driver/stream.h"

/* Whether the event can mark a launch in `context`: it is that context's, and takes no time. */
CUresult soft_event_check_for_launch(CUevent handle, const struct soft_context *context);

/* May let go of the lock, as soft_submit does. */
CUresult soft_event_record(CUevent handle, CUstream stream);
CUresult soft_event_record_context(CUcontext handle, CUevent event);
CUresult soft_event_hold_context(CUcontext handle, CUevent event);

/* For a graph's nodes, which take an event of any context. These may let go of the lock too. */
CUresult soft_event_replay_record(CUevent handle, struct soft_stream *stream);
CUresult soft_event_replay_wait(CUevent handle, struct soft_stream *stream);

void soft_events_forget(const struct soft_context *context);

#endif
