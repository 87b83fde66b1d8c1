/* Contexts, and what the worker keeps in each for its own use. The driver objects in here are
 * destroyed with their context, unless it is a green one. All of this needs the session's lock. */
#ifndef VGPU_WORKER_CORE_CONTEXT_H
#define VGPU_WORKER_CORE_CONTEXT_H

#include "host/worker/core/handles.h"
#include "host/worker/core/lane_stream.h"
#include "host/worker/core/own_stream.h"

enum {
    /* No upload wraps around the ring's end, which can waste up to a chunk. */
    VGPU_STAGING_BYTES = VGPU_STAGING_CAPACITY + VGPU_CHUNK_BYTES,
    VGPU_BOUNCE_BUFFER_BYTES = 2 * VGPU_CHUNK_BYTES,
};

/* The worker's own pinned memory in a context. It is one block, so that it is registered once. */
struct vgpu_context_pages {
    char staging[VGPU_STAGING_BYTES];                   /* memory/staging.h */
    char uploads[VGPU_BOUNCE_BUFFER_BYTES];             /* memory/upload.h */
    char downloads[VGPU_BOUNCE_BUFFER_BYTES];           /* memory/download.h */
    _Atomic uint32_t written_back[VGPU_WRITE_BACK_MAX]; /* memory/write_back.h */
    _Atomic uint32_t released[VGPU_WRITE_BACK_MAX];     /* memory/write_back.h */
    uint32_t scratch[VGPU_OWN_STREAM_COUNT];            /* core/own_stream.h */
};

struct vgpu_context {
    LIST_ENTRY(vgpu_context) link;
    uint64_t id;
    CUdevice device;
    bool is_primary;
    bool is_set_up;       /* `pages` are registered, and `own_streams` exist */
    bool has_had_managed; /* see memory/managed.h */
    struct vgpu_context_pages *pages;
    struct vgpu_own_streams own_streams;
    struct vgpu_lane_stream lane_streams[VGPU_LANE_MAX];

    /* The subsystems' state, which the hooks allocate and free. */
    struct vgpu_event_pool *events;
    struct vgpu_overhead *overhead;
    struct vgpu_staging *staging;
    struct vgpu_upload_buffer *upload_buffer;
    struct vgpu_download_buffer *download_buffer;
};

/* Null unless the id is that of an active context. */
static inline struct vgpu_context *vgpu_context_find(const struct vgpu_job *job, uint64_t id)
{
    const struct vgpu_handle *handle = vgpu_handle_find_as(job, VGPU_CONTEXT, id);
    return handle ? handle->context : NULL;
}

/* Makes it current on the job's thread. With an id that does not exist, no context is current. */
void vgpu_context_bind(struct vgpu_job *job, uint64_t id);

/* Finds it and binds it. Fails if it is not active, or if the driver is destroying it. */
CUresult vgpu_context_enter(struct vgpu_job *job, uint64_t id, struct vgpu_context **out);

/* After the worker's own calls, puts back the program's context and capture mode. */
void vgpu_context_restore(struct vgpu_job *job);

/* Fails as the driver does if the context is not active. */
CUresult vgpu_context_device(struct vgpu_job *job, uint64_t id, CUdevice *device);

/* The id of the device's primary context, or zero if that is not active. */
uint64_t vgpu_context_primary(const struct vgpu_job *job, CUdevice device);

/* After the driver has created it. It takes the job's new id. Releases the session's lock. */
CUresult vgpu_context_activate(struct vgpu_job *job, CUcontext real, CUdevice device,
                               bool is_primary);

/* Around a driver call that may destroy it. `begin` may release the session's lock. */
void vgpu_context_begin_destroy(struct vgpu_job *job, uint64_t id);
void vgpu_context_end_destroy(struct vgpu_job *job, uint64_t id);

/* After the driver has destroyed it. Forgets all that was in it, including green contexts. */
void vgpu_context_deactivate(struct vgpu_job *job, uint64_t id);

#endif
