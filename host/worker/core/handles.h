/* Maps ids to the driver's handles and back. All of this needs the session's lock. */
#ifndef VGPU_WORKER_CORE_HANDLES_H
#define VGPU_WORKER_CORE_HANDLES_H

#include "host/worker/core/job.h"
#include "proto/session.h"

struct vgpu_layout {
    unsigned stack_bytes; /* for each thread */
    unsigned count;
    vgpuParameter parameters[];
};

static inline size_t vgpu_layout_size(const struct vgpu_layout *layout)
{
    return sizeof *layout + layout->count * sizeof *layout->parameters;
}

struct vgpu_handle {
    struct vgpu_object base;
    void *real;
    bool doomed;                /* a call that destroys it is in the driver */
    struct vgpu_charge *charge; /* a reference, if the object has device memory */
    /* By the kind of its id, which must be checked first. It starts as zeros. */
    union {
        struct vgpu_context *context; /* VGPU_CONTEXT, while it is active */
        struct vgpu_layout *layout;   /* VGPU_FUNCTION and VGPU_KERNEL, once asked for; owned */
        uint64_t library_bytes;       /* VGPU_LIBRARY: see quota/overhead.h */
        struct vgpu_linker *linker;   /* VGPU_LINK; owned */
        uint64_t destroys;            /* VGPU_CALLBACK: the user object whose destructor it is */
        unsigned references;          /* VGPU_PHYSICAL: those that the program must release */
        struct {
            uint64_t recorded_in; /* its stream, numbered as in vgpu_job */
            bool may_owe;         /* see api/callback_wait.h */
        };                        /* VGPU_EVENT */
        struct {
            unsigned references;
            bool is_in_graph; /* a graph has held it */
        } user_object;
        struct {
            const CUgraph *graphs; /* in the driver's memory */
            unsigned count;
        } bodies; /* VGPU_NODE, if it is conditional */
    };
};

void vgpu_handles_init(struct vgpu_session *session);

static inline struct vgpu_handle *vgpu_handle_find(const struct vgpu_job *job, uint64_t id)
{
    return vgpu_objects_find(&job->session->objects, id);
}

/* Null for an id of another kind too. */
static inline struct vgpu_handle *vgpu_handle_find_as(const struct vgpu_job *job,
                                                      enum vgpu_kind kind, uint64_t id)
{
    return vgpu_id_is(id, kind) ? vgpu_handle_find(job, id) : NULL;
}

/* Finds it by the driver's handle. Null for a handle that the program has not been given. */
struct vgpu_handle *vgpu_handle_of(struct vgpu_job *job, enum vgpu_kind kind, const void *real);

/* The graph that a node or a graph lies in, and that lies in no other. */
uint64_t vgpu_outermost_graph(const struct vgpu_job *job, uint64_t id);

/* For a call that creates an object: check the stub's id before the driver call, and
 * bind it after. */
void vgpu_job_expect_new(struct vgpu_job *job, enum vgpu_kind kind, uint64_t id);
CUresult vgpu_job_bind(struct vgpu_job *job, void *real);

/* Before and after a driver call that destroys an object. Meanwhile the driver may give the same
 * pointer to another thread for a new object. `unbind` keeps the object if the call failed. */
void vgpu_job_doom(struct vgpu_job *job, uint64_t id, bool doomed);
void vgpu_job_unbind(struct vgpu_job *job, uint64_t id, CUresult result);

#endif
