/* Functions of the program that a stream or a graph runs. The host knows each by an id, and one
 * thread for each host runs them here, in the order in which the host asks. What they write to host
 * memory is sent before their stream goes on. Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_CALLBACK_QUEUE_H
#define VGPU_STUB_MEMORY_CALLBACK_QUEUE_H

#include "stub/cuda/core/object.h"

/* False for want of memory. */
bool vgpu_callbacks_init(struct vgpu_host *host);

/* Starts its threads if need be; false if that fails. */
bool vgpu_callbacks_start(struct vgpu_host *host);

/* `sent` finishes the call that was to give the host the id, and returns its result. One that is
 * owed runs with an error if the session is lost. */
CUresult vgpu_callback_add(struct vgpu_call *call, struct vgpu_callback callback, uint64_t *id);
CUresult vgpu_callback_sent(struct vgpu_call *call, uint64_t id, CUresult result);
void vgpu_callback_mark_owed(struct vgpu_callbacks *callbacks, uint64_t id);

/* How to send that call: it waits if many are pending. */
struct vgpu_send vgpu_callback_pace(const struct vgpu_call *call);

/* Each waits for any of the device's notifiers that is running. */
void vgpu_callbacks_set_notifier(struct vgpu_callbacks *callbacks, struct vgpu_item *item,
                                 struct vgpu_device_notifier notifier);
void vgpu_callbacks_destroy_notifier(struct vgpu_callbacks *callbacks, uint64_t id);

/* The id of a function for a graph; the same pair always gets the same one. */
CUresult vgpu_callback_for_graph(struct vgpu_call *call, CUhostFn function, void *data,
                                 uint64_t *id);

/* Around a launch of a graph that may hold callbacks. The stub can't count those, so an empty one
 * behind the graph stands for them all. `end` takes and returns the launch's result. */
CUresult vgpu_callbacks_begin_graph(struct vgpu_call *call, uint64_t graph, uint64_t *fence);
CUresult vgpu_callbacks_end_graph(struct vgpu_call *call, uint64_t fence, CUstream stream,
                                  CUresult result);

/* An endpoint of a transfer holds a stream until the client says so, and counts as a pending
 * callback meanwhile. */
CUresult vgpu_callbacks_begin_fence(struct vgpu_call *call, bool is_wait, uint64_t *fence);
void vgpu_callbacks_end_fence(struct vgpu_host *host, uint64_t fence);

/* If there are twins, has both sides exchange their changes when the stream gets here, by an empty
 * callback. That is for where a stream waits for, or releases, something that vgpu can't follow. */
CUresult vgpu_callbacks_synchronize_twins(struct vgpu_call *call, CUstream stream);

/* Before a stream that was held goes on: sends what has been written into host memory. */
CUresult vgpu_callbacks_push_writes(struct vgpu_call *call);

/* As the session's `on_loss`. */
void vgpu_callbacks_take_loss(struct vgpu_session *session);

/* For the channel's reader. */
VGPU_MUST_CHECK vgpu_status vgpu_callbacks_receive(struct vgpu_callbacks *callbacks, uint64_t id,
                                                   CUresult status, uint64_t number,
                                                   uint64_t detail);

#endif
