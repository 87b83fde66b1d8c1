#include "host/worker/core/handles.h"

#include <search.h>
#include <stdlib.h>

#include "host/worker/core/lane_stream.h"

/* A client that reuses ids could make parents go round in a circle. */
enum {
    DEPTH_MAX = 8
};

static struct vgpu_job *job_of(struct vgpu_coder *coder)
{
    return VGPU_OWNER(coder, struct vgpu_job, coder);
}

static int compare(const void *left, const void *right)
{
    const struct vgpu_handle *a = left, *b = right;
    if (a->real != b->real)
        return (uintptr_t)a->real < (uintptr_t)b->real ? -1 : 1;
    return (int)vgpu_id_driver_kind(a->base.id) - (int)vgpu_id_driver_kind(b->base.id);
}

static bool worker_picks(enum vgpu_kind kind)
{
    return kind >= VGPU_WORKER_PICKS;
}

static void unlist(struct vgpu_session *session, struct vgpu_handle *handle)
{
    void **node = tfind(handle, &session->by_handle, compare);
    if (node && *node == handle)
        tdelete(handle, &session->by_handle, compare);
}

static void handle_fini(struct vgpu_objects *objects, struct vgpu_object *object)
{
    struct vgpu_handle *handle = (struct vgpu_handle *)object;
    struct vgpu_session *session = VGPU_OWNER(objects, struct vgpu_session, objects);
    unlist(session, handle);
    session->hooks->handle_removed(session, handle);
    if (vgpu_id_is(object->id, VGPU_FUNCTION))
        free(handle->layout);
}

void vgpu_handles_init(struct vgpu_session *session)
{
    session->objects.object_size = sizeof(struct vgpu_handle);
    session->objects.picks = worker_picks;
    session->objects.fini = handle_fini;
}

/* The newest object with a given pointer is the one that the driver means by it. */
static CUresult enlist(struct vgpu_session *session, struct vgpu_handle *handle, const void *real)
{
    if (!handle)
        return CUDA_ERROR_OUT_OF_MEMORY;
    handle->real = (void *)real;
    void **node = tsearch(handle, &session->by_handle, compare);
    if (!node)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *node = handle;
    return CUDA_SUCCESS;
}

static bool is_doomed(struct vgpu_job *job, const struct vgpu_handle *handle)
{
    for (int depth = 0; handle && depth < DEPTH_MAX; depth++) {
        const struct vgpu_handle *context = vgpu_handle_find(job, handle->base.context);
        if (handle->doomed || (context && context->doomed))
            return true;
        handle = vgpu_handle_find(job, handle->base.parent);
    }
    return false;
}

struct vgpu_handle *vgpu_handle_of(struct vgpu_job *job, enum vgpu_kind kind, const void *real)
{
    struct vgpu_handle key = {.base.id = vgpu_id(0, kind, 0, 0), .real = (void *)real};
    void **node = tfind(&key, &job->session->by_handle, compare);
    return node ? *node : NULL;
}

uint64_t vgpu_pack_handle(struct vgpu_coder *coder, enum vgpu_kind kind, const void *handle)
{
    struct vgpu_job *job = job_of(coder);
    struct vgpu_session *session = job->session;
    struct vgpu_handle *known = handle ? vgpu_handle_of(job, kind, handle) : NULL;
    /* A node that was given a kernel in place of a function may give it back so. */
    if (handle && !known && kind == VGPU_FUNCTION)
        known = vgpu_handle_of(job, VGPU_KERNEL, handle);
    if (handle && worker_picks(kind) && (!known || is_doomed(job, known))) {
        known = vgpu_objects_pick(&session->objects, session->host_index, kind, job->parent,
                                  job->context);
        vgpu_coder_fail(coder, enlist(session, known, handle));
    }
    if (known && kind == VGPU_GRAPH)
        job->parent = vgpu_choose_parent(job->parent, known->base.id);
    return known ? known->base.id : 0;
}

uint64_t vgpu_outermost_graph(const struct vgpu_job *job, uint64_t id)
{
    const struct vgpu_handle *handle = vgpu_handle_find(job, id);
    for (int depth = 0; handle && handle->base.parent && depth < DEPTH_MAX; depth++)
        handle = vgpu_handle_find(job, id = handle->base.parent);
    return id;
}

static void name_graph(struct vgpu_job *job, uint64_t id)
{
    uint64_t graph = vgpu_outermost_graph(job, id);
    if (!job->graph)
        job->graph = graph;
    if (!job->checks_graphs || job->coder.error)
        return;
    job->failure = vgpu_failures_in_graph(&job->session->failures, job->lane->number, graph,
                                          vgpu_job_is_waited(job));
    vgpu_coder_fail(&job->coder, job->failure.error);
}

void *vgpu_unpack_handle(struct vgpu_coder *coder, enum vgpu_kind kind, uint64_t id)
{
    struct vgpu_job *job = job_of(coder);
    if (kind == VGPU_STREAM && id == (uintptr_t)CU_STREAM_PER_THREAD)
        return job->real_stream = vgpu_stream_of_lane(job);
    bool is_legacy = kind == VGPU_STREAM && id <= (uintptr_t)CU_STREAM_LEGACY;
    job->names_legacy_stream |= is_legacy;
    if (!id || is_legacy)
        return (void *)(uintptr_t)id;
    struct vgpu_handle *handle = vgpu_handle_find_as(job, kind, id);
    if (handle && (kind == VGPU_STREAM ? job->session->debt_count != 0
                                       : kind == VGPU_EVENT && handle->may_owe)) {
        job->session->hooks->note_use(job, id);
        handle = vgpu_handle_find(job, id);
    }
    if (!handle) {
        vgpu_coder_fail(coder, vgpu_handle_error(kind));
        return NULL;
    }
    if (kind == VGPU_STREAM || (kind == VGPU_EVENT && !job->stream && !job->names_legacy_stream))
        job->stream_context = handle->base.context;
    if (kind == VGPU_STREAM) {
        job->stream = id;
        job->real_stream = handle->real;
    }
    if (kind == VGPU_GRAPH || kind == VGPU_NODE || kind == VGPU_EXECUTABLE)
        name_graph(job, id);
    if (kind == VGPU_EVENT) {
        job->event = id;
        job->recorded_in = handle->recorded_in;
    }
    if (kind == VGPU_FUNCTION)
        job->function = id;
    job->parent = vgpu_choose_parent(job->parent, id);
    return handle->real;
}

int32_t vgpu_pack_device(struct vgpu_coder *coder, CUdevice device)
{
    (void)coder;
    return device;
}

CUdevice vgpu_unpack_device(struct vgpu_coder *coder, int32_t ordinal)
{
    (void)coder;
    return ordinal;
}

void vgpu_job_expect_new(struct vgpu_job *job, enum vgpu_kind kind, uint64_t id)
{
    vgpu_coder_expect(&job->coder, vgpu_id_driver_kind(id) == kind && !vgpu_handle_find(job, id));
    job->new_id = id;
}

CUresult vgpu_job_bind(struct vgpu_job *job, void *real)
{
    struct vgpu_session *session = job->session;
    struct vgpu_handle *handle = vgpu_handle_find(job, job->new_id);
    if (handle)
        unlist(session, handle);
    else
        handle = vgpu_objects_adopt(&session->objects, job->new_id, job->parent, job->context);
    return enlist(session, handle, real);
}

void vgpu_job_doom(struct vgpu_job *job, uint64_t id, bool doomed)
{
    struct vgpu_handle *handle = vgpu_handle_find(job, id);
    if (handle)
        handle->doomed = doomed;
}

void vgpu_job_unbind(struct vgpu_job *job, uint64_t id, CUresult result)
{
    if (result == CUDA_SUCCESS)
        vgpu_objects_remove(&job->session->objects, id);
    else
        vgpu_job_doom(job, id, false);
}
