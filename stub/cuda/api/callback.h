/* Functions of the program that a stream or a graph runs. The host knows each by an id, and one
 * thread per host runs them here, in the order in which the host asks. Any thread may call these.
 */
#ifndef VGPU_STUB_API_CALLBACK_H
#define VGPU_STUB_API_CALLBACK_H

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "codec/base/status.h"

struct vgpu_call;
struct vgpu_host;
struct vgpu_session;

struct vgpu_callback {
    CUhostFn plain; /* at most one of these two is set */
    CUstreamCallback with_status;
    void *data;
    CUstream stream;

    bool repeats;    /* it is in a graph, and so lasts for good */
    bool is_pending; /* a stream will stop at it once, and then it goes */
    bool is_fence;   /* it is empty, and stands behind a graph's launch */
    bool is_owed;    /* it takes a status, and the call that added it succeeded */
    bool is_inert;   /* host memory can't change while it holds its stream */
    TAILQ_ENTRY(vgpu_callback) link;
};

/* One host's. */
struct vgpu_callbacks {
    atomic_uint pending_count;
    atomic_uint writer_count; /* those of them that are not inert */
    atomic_bool in_graphs;    /* some graph has had one */

    pthread_mutex_t notifying; /* held while a notifier runs */

    pthread_mutex_t lock;
    pthread_cond_t arrived;
    bool has_thread, is_lost;
    TAILQ_HEAD(vgpu_pending, vgpu_callback) pending;
    void *repeating; /* a tsearch tree */
    STAILQ_HEAD(, vgpu_time_slice) turns;
    size_t turn_count;
};

void vgpu_callbacks_init(struct vgpu_callbacks *callbacks);

/* Starts its threads if need be; false if that fails. */
bool vgpu_callbacks_start(struct vgpu_host *host);

/* The id of a function for a graph; the same pair always gets the same one. */
CUresult vgpu_callback_for_graph(struct vgpu_call *call, CUhostFn function, void *data,
                                 uint64_t *id);

/* Around a launch of a graph that may hold callbacks. The stub can't count those, so an empty one
 * behind the graph stands for them all. `end` takes and returns the launch's result. */
CUresult vgpu_callbacks_begin_graph(struct vgpu_call *call, uint64_t graph, uint64_t *fence);
CUresult vgpu_callbacks_end_graph(struct vgpu_call *call, uint64_t fence, CUstream stream,
                                  CUresult result);

/* A half of a transfer holds a stream until the client says so, and counts as a pending callback
 * meanwhile. */
CUresult vgpu_callbacks_begin_fence(struct vgpu_call *call, bool is_wait, uint64_t *fence);
void vgpu_callbacks_end_fence(struct vgpu_host *host, uint64_t fence);

/* Before a stream that was held goes on: sends what has been written into host memory. */
CUresult vgpu_callbacks_push_writes(struct vgpu_call *call);

/* As the session's `on_loss`. */
void vgpu_callbacks_take_loss(struct vgpu_session *session);

/* For the channel's reader. */
VGPU_MUST_CHECK vgpu_status vgpu_callbacks_receive(struct vgpu_callbacks *callbacks, uint64_t id,
                                                   CUresult status, uint64_t turn, uint64_t detail);

#endif
