/* Makes the driver calls for managed.h. Code that lets a stream continue must not call the driver
 * (core/session.h), so it asks this thread, and stops waiting when that takes too long.
 *
 * A port is what the thread uses in one context. Its caller serializes the tasks. */
#ifndef VGPU_WORKER_MEMORY_MANAGED_THREAD_H
#define VGPU_WORKER_MEMORY_MANAGED_THREAD_H

#include "codec/base/clock.h"
#include "host/worker/core/own_stream.h"
#include "host/worker/memory/managed_kernels.h"

enum {
    VGPU_VIEW_BYTES = 1 << 20,
    VGPU_VIEW_PIECE_MAX = 256,
};

#define VGPU_MANAGED_PATIENCE (250 * VGPU_MILLISECOND)

enum vgpu_managed_task {
    VGPU_TASK_COPY, /* the pieces, one after another, into the view */
    VGPU_TASK_MERGE,
    VGPU_TASK_DIGEST,
    VGPU_TASK_COUNT,
};

struct vgpu_managed_pages {
    struct vgpu_merge merge;
    struct vgpu_digests digests;
    _Alignas(uint64_t) unsigned char view[VGPU_VIEW_BYTES];
    struct vgpu_window pieces[VGPU_VIEW_PIECE_MAX];
};

struct vgpu_managed_port {
    LIST_ENTRY(vgpu_managed_port) link;
    uint64_t context;
    bool is_closed; /* the driver may be destroying the context */
    struct vgpu_managed_pages *pages;
    bool is_late[VGPU_TASK_COUNT]; /* the last such task may still use its part of those */

    int64_t patience; /* for copies and merges. It shrinks where they keep being blocked */

    /* The thread's, once the port is made. */
    CUcontext real;
    struct vgpu_own_streams streams;
    CUfunction kernels[VGPU_TASK_COUNT];
    CUstream last_streams[VGPU_TASK_COUNT];
};

/* Null if there is no room for it. It lasts as long as the process. */
struct vgpu_managed_thread *vgpu_managed_thread_create(void);

/* Gives a port its pages and kernels, in the current context. It may block. */
CUresult vgpu_managed_port_init(struct vgpu_managed_port *port);

/* Whether the task's part of the port's pages may be filled, and the task run. */
bool vgpu_managed_task_prepare(struct vgpu_managed_thread *thread, struct vgpu_managed_port *port,
                               enum vgpu_managed_task task);

/* Each is false if its task failed or is late. That is then cancelled, though a merge that had
 * started is waited for. `count` is of pieces or ranges, and the digests have `patience` to start.
 */
bool vgpu_managed_copy(struct vgpu_managed_thread *thread, struct vgpu_managed_port *port,
                       size_t count);
bool vgpu_managed_merge(struct vgpu_managed_thread *thread, struct vgpu_managed_port *port);
bool vgpu_managed_digest(struct vgpu_managed_thread *thread, struct vgpu_managed_port *port,
                         size_t count, int64_t patience);

/* Waits until the thread is not using the port, which may take as long as any driver call. */
void vgpu_managed_thread_await(struct vgpu_managed_thread *thread,
                               const struct vgpu_managed_port *port);

#endif
