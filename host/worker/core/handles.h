/* The driver's handles, under their ids. All of this needs the session's lock. */
#ifndef VGPU_WORKER_CORE_HANDLES_H
#define VGPU_WORKER_CORE_HANDLES_H

#include "host/worker/api/jit.h"
#include "host/worker/core/job.h"
#include "proto/session.h"

struct vgpu_layout {
    unsigned stack_bytes; /* for each thread */
    unsigned count;
    vgpuParameter parameters[];
};

/* The driver uses a link's options until the link is destroyed. */
struct vgpu_linking {
    struct vgpu_arena arena;
    struct vgpu_jit jit;
    const char *image; /* the driver's, once the link is complete */
    size_t image_size;
};

struct vgpu_handle {
    struct vgpu_object base;
    void *real;
    bool doomed;                  /* a call that destroys it is in the driver */
    struct vgpu_layout *layout;   /* a function's or kernel's, once asked for; owned */
    uint64_t recorded_in;         /* an event's stream, as in vgpu_job */
    struct vgpu_linking *linking; /* a link state's; owned */
    unsigned references;          /* to memory from cuMemCreate, or to a user object */
    bool is_in_graph;             /* a user object, once a graph has held it */
    uint64_t destroys;            /* a callback's user object */
    struct vgpu_charge *charge;   /* a reference, if it has memory */
    uint64_t library_bytes;       /* see overhead.h */
    const CUgraph *bodies;        /* a conditional node's, in the driver's memory */
    unsigned body_count;
    struct vgpu_context *context; /* a context's, while it is active */
};

void vgpu_handles_init(struct vgpu_session *session);

static inline struct vgpu_handle *vgpu_handle_find(const struct vgpu_job *job, uint64_t id)
{
    return vgpu_objects_find(&job->session->objects, id);
}

/* The other way round. Null for a handle that the program has not been given. */
struct vgpu_handle *vgpu_handle_of(struct vgpu_job *job, enum vgpu_kind kind, const void *real);

/* Gives a handle that the driver has just made its id, and its charge, which this takes over. If
 * `result` is an error there is no such handle, and the charge is refunded. */
CUresult vgpu_handle_charge(struct vgpu_job *job, CUresult result, enum vgpu_kind kind,
                            const void *real, struct vgpu_charge *charge);

/* A call that creates: check the stub's id before the driver is called, and bind it after. */
void vgpu_job_expect_new(struct vgpu_job *job, enum vgpu_kind kind, uint64_t id);
CUresult vgpu_job_bind(struct vgpu_job *job, void *real);

/* A call that destroys. Between the two the driver may give the same pointer to another thread,
 * which must not be taken for the old object. `unbind` spares the object if the call failed. */
void vgpu_job_doom(struct vgpu_job *job, uint64_t id, bool doomed);
void vgpu_job_unbind(struct vgpu_job *job, uint64_t id, CUresult result);

#endif
