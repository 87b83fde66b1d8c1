/* Which streams are capturing. An open capture is an item, and a stream or an event in it holds its
 * id, so all of them leave it when it goes.
 *
 * Any refused call may have invalidated a capture. After that, or after any call whose effect the
 * stub can't follow, it doubts all of the host's captures: every call waits until none is open.
 * A posted call that fails is not seen, so the worker returns its error as the capture ends. */
#ifndef VGPU_STUB_CORE_CAPTURE_STATE_H
#define VGPU_STUB_CORE_CAPTURE_STATE_H

#include "stub/cuda/core/object.h"

static inline void vgpu_captures_doubt(struct vgpu_host *host)
{
    if (host->open_captures)
        host->doubts_captures = true;
}

/* Here and below, `stream` is as vgpu_stream_id gives it. Null if it is in no open capture. */
struct vgpu_item *vgpu_capture_of(const struct vgpu_call *call, uint64_t stream);

/* Whether `vgpu_capture_of` gives what the driver would, and the stream can take work. */
bool vgpu_capture_is_known(struct vgpu_call *call, uint64_t stream);

/* Counts as open from now on, so create it before the message that begins it. */
struct vgpu_item *vgpu_capture_create(struct vgpu_call *call, uint64_t stream, uint64_t context);
void vgpu_capture_join(const struct vgpu_call *call, struct vgpu_item *capture, uint64_t stream);

/* The capture has ended. Unless it gave its graph to the program, one that it made has gone too. */
void vgpu_capture_end(const struct vgpu_item *capture, bool gave_graph);

/* As its item goes. */
void vgpu_capture_fini(struct vgpu_item *capture);

#endif
