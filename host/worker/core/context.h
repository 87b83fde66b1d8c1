/* Contexts, and what the worker keeps in each for its own use. All of this needs the session's
 * lock. The driver's objects in here die with their context, unless that is a green one. */
#ifndef VGPU_WORKER_CORE_CONTEXT_H
#define VGPU_WORKER_CORE_CONTEXT_H

#include "host/worker/core/job.h"
#include "host/worker/core/own_stream.h"
#include "host/worker/core/staging.h"

enum {
    VGPU_EVENT_POOL_MAX = 512
};

enum {
    VGPU_BOUNCE_BUFFER_BYTES = 2 * VGPU_CHUNK_BYTES
};

/* Two pinned chunks, so that the device copies one while the channel moves the other. */
struct vgpu_bounce_buffer {
    char *chunks; /* null if the context has no pinned memory of the worker's */
    unsigned turn;
    bool is_busy;       /* a copy may be under way */
    const char *copied; /* the chunk of the latest upload */
    CUstream stream;    /* and its stream */
    unsigned copies;    /* that have been begun */
};

/* The worker's own pinned memory in a context. */
struct vgpu_context_pages {
    char staging[VGPU_STAGING_BYTES];
    char uploads[VGPU_BOUNCE_BUFFER_BYTES], downloads[VGPU_BOUNCE_BUFFER_BYTES];
    _Atomic uint32_t written_back[VGPU_WRITE_BACK_MAX]; /* see write_back.c */
    uint32_t scratch[VGPU_OWN_STREAM_COUNT];
};

struct vgpu_context {
    LIST_ENTRY(vgpu_context) link;
    uint64_t id;
    CUdevice device;
    bool is_primary;
    struct vgpu_charge *charge;
    uint64_t threads, own_bytes;      /* see overhead.c; zero in a green context */
    size_t stack_bytes;               /* the most that a launch has needed for a thread */
    struct vgpu_context_pages *pages; /* null if it could not be furnished */
    struct vgpu_own_streams own_streams;
    struct vgpu_staging staging;
    struct vgpu_bounce_buffer uploads, downloads;
    size_t pooled_event_count;
    CUevent pooled_events[VGPU_EVENT_POOL_MAX];
    struct vgpu_lane_stream {
        CUstream real;
        uint64_t number; /* see vgpu_job */
    } lane_streams[VGPU_LANE_MAX];
};

/* Makes it current on the job's thread; with an id that does not exist, none is. */
void vgpu_context_bind(struct vgpu_job *job, uint64_t id);

/* Binds it, and finds its state. */
CUresult vgpu_context_enter(struct vgpu_job *job, uint64_t id, struct vgpu_context **out);

/* After the worker's own calls, puts back the program's context and capture mode. */
void vgpu_context_restore(struct vgpu_job *job);

/* Fails as the driver does if the context is not active. */
CUresult vgpu_context_device(struct vgpu_job *job, uint64_t id, CUdevice *device);

/* Once the driver has made it, under the job's new id; and once it has destroyed all that was in
 * it, green contexts included. */
CUresult vgpu_context_activate(struct vgpu_job *job, CUcontext real, CUdevice device,
                               bool is_primary);
void vgpu_context_deactivate(struct vgpu_job *job, uint64_t id);

/* The id of the device's primary context; zero unless that is active. */
uint64_t vgpu_context_primary(const struct vgpu_job *job, CUdevice device);

/* Events for the worker's own use. The context must be bound. */
CUresult vgpu_context_take_event(struct vgpu_context *context, CUevent *event);
void vgpu_context_recycle(struct vgpu_context *context, CUevent event);

#endif
