#include <stdlib.h>

#include "codec/base/log.h"
#include "host/worker/core/context.h"
#include "host/worker/core/host_pages.h"
#include "host/worker/memory/managed_state.h"
#include "proto/worker_bodies.h"

static bool start(struct vgpu_address_map *memory)
{
    if (memory->managed)
        return true;
    struct vgpu_managed *managed = calloc(1, sizeof *managed);
    if (!managed || !(managed->thread = vgpu_managed_thread_create())) {
        free(managed);
        return false;
    }
    pthread_mutex_lock(&memory->twin_lock);
    memory->managed = managed;
    pthread_mutex_unlock(&memory->twin_lock);
    return true;
}

static void destroy_port(struct vgpu_managed_port *port)
{
    vgpu_host_pages_destroy(port->pages, sizeof *port->pages);
    free(port);
}

static CUresult add_port(struct vgpu_job *job, struct vgpu_context *context)
{
    struct vgpu_address_map *memory = job->session->memory;
    struct vgpu_managed_port *port = start(memory) ? calloc(1, sizeof *port) : NULL;
    if (!port)
        return CUDA_ERROR_OUT_OF_MEMORY;
    port->context = context->id;
    port->real = vgpu_handle_find(job, context->id)->real;
    port->streams = context->own_streams;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    CUresult result = VGPU_AWAY(job, vgpu_managed_port_init(port));
    if (result == CUDA_SUCCESS)
        result = vgpu_context_enter(job, port->context, &context);
    if (result == CUDA_SUCCESS && context->own_streams.all[0] != port->streams.all[0])
        result = CUDA_ERROR_CONTEXT_IS_DESTROYED;
    if (result != CUDA_SUCCESS) {
        destroy_port(port);
        return result;
    }
    pthread_mutex_lock(&memory->twin_lock);
    LIST_INSERT_HEAD(&memory->managed->ports, port, link);
    pthread_mutex_unlock(&memory->twin_lock);
    return CUDA_SUCCESS;
}

/* A failure only makes managed memory slow. */
CUresult vgpu_serve_vgpuManagedPrepare(struct vgpu_job *job)
{
    struct vgpu_context *context;
    if (vgpu_context_enter(job, vgpu_job_home(job), &context) == CUDA_SUCCESS &&
        context->is_set_up && !context->has_had_managed) {
        context->has_had_managed = true;
        CUresult result = add_port(job, context);
        if (result != CUDA_SUCCESS)
            vgpu_log(VGPU_LOG_WARN,
                     "managed memory will be slow, since the worker's kernels for it could not be "
                     "loaded (error %d); they need the driver's PTX compiler",
                     result);
    }
    return CUDA_SUCCESS;
}

static struct vgpu_managed_port *find_port(const struct vgpu_session *session, uint64_t context)
{
    const struct vgpu_managed *managed = session->memory->managed;
    struct vgpu_managed_port *port = managed ? LIST_FIRST(&managed->ports) : NULL;
    while (port && (context ? port->context != context : port->is_closed))
        port = LIST_NEXT(port, link);
    return port;
}

struct vgpu_managed_port *vgpu_managed_port_of(const struct vgpu_session *session,
                                               const struct vgpu_allocation *twin)
{
    struct vgpu_managed_port *port = find_port(session, twin->context);
    return port && !port->is_closed ? port : NULL;
}

void vgpu_managed_set_dying(struct vgpu_session *session, uint64_t context, bool is_dying)
{
    pthread_mutex_lock(&session->memory->twin_lock);
    struct vgpu_managed_port *port = context ? find_port(session, context) : NULL;
    if (port)
        port->is_closed = is_dying;
    pthread_mutex_unlock(&session->memory->twin_lock);
}

void vgpu_managed_drain_context(struct vgpu_job *job, uint64_t context)
{
    const struct vgpu_managed_port *port = context ? find_port(job->session, context) : NULL;
    if (!port)
        return;
    vgpu_managed_set_dying(job->session, context, true);
    vgpu_job_leave(job);
    vgpu_managed_thread_await(job->session->memory->managed->thread, port);
    vgpu_job_return(job);
}

void vgpu_managed_forget_context(struct vgpu_session *session, uint64_t context)
{
    struct vgpu_managed_port *port = find_port(session, context);
    if (!port)
        return;
    pthread_mutex_lock(&session->memory->twin_lock);
    LIST_REMOVE(port, link);
    session->memory->managed->view.count = 0;
    pthread_mutex_unlock(&session->memory->twin_lock);
    destroy_port(port);
}

/* Returns where the diff's bytes start in the merge's. A variable's neighbours are not to be
 * touched, but an allocation has whole pages. */
static size_t fill_merge(struct vgpu_merge *merge, const struct vgpu_allocation *twin,
                         uint64_t address, const struct vgpu_diff *diff)
{
    uint64_t ends = twin->owner ? twin->range.span.base | twin->range.span.size : 0;
    merge->width = ends % 8 == 0 ? 8 : ends % 4 == 0 ? 4 : 1;
    size_t skew = address % merge->width;
    merge->address = address - skew;
    merge->size = (uint32_t)((skew + diff->size + merge->width - 1) / merge->width * merge->width);
    memcpy(merge->values + skew, diff->bytes, diff->size);
    memset(merge->masks, 0, merge->size);
    vgpu_diff_expand_mask(diff, merge->masks + skew);
    return skew;
}

bool vgpu_managed_apply(struct vgpu_session *session, const struct vgpu_allocation *twin,
                        size_t offset, const struct vgpu_diff *diff)
{
    struct vgpu_managed *managed = session->memory->managed;
    struct vgpu_managed_port *port = vgpu_managed_port_of(session, twin);
    uint64_t address = twin->shadowed.base + offset;
    unsigned char *bytes = vgpu_twin_bytes(twin, address);
    for (size_t i = 0; managed && i < managed->view.count; i++) {
        struct vgpu_view_piece *piece = &managed->view.pieces[i];
        if (piece->serial == twin->serial && piece->offset < offset + diff->size &&
            offset < piece->offset + piece->size)
            piece->size = 0;
    }
    /* What the kernel replaced stands in for the memory, which gives the checksum. */
    if (managed && port && vgpu_managed_task_prepare(managed->thread, port, VGPU_TASK_MERGE)) {
        size_t skew = fill_merge(&port->pages->merge, twin, address, diff);
        if (vgpu_managed_merge(managed->thread, port))
            bytes = port->pages->merge.values + skew;
    }
    vgpu_managed_note_change(twin, offset, diff->size);
    return vgpu_diff_apply(diff, bytes, twin->shadow + offset);
}
