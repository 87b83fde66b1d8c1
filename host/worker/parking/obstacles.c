#include "host/worker/parking/obstacles.h"

#include <search.h>

#include "host/worker/core/context.h"
#include "host/worker/memory/address_map.h"

static bool is_capturing(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    vgpu_driver.cuStreamIsCapturing(stream, &status);
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

struct search {
    struct vgpu_job *job;
    enum vgpu_obstacle found;
};

static void examine_handle(const void *node, VISIT visit, void *argument)
{
    struct search *search = argument;
    const struct vgpu_handle *handle = *(const struct vgpu_handle *const *)node;
    enum vgpu_kind kind = vgpu_id_kind(handle->base.id);
    if (search->found || (visit != leaf && visit != postorder))
        return;
    if (kind == VGPU_EXTERNAL_MEMORY || kind == VGPU_SEMAPHORE)
        search->found = VGPU_OBSTACLE_SHARED;
    if (kind != VGPU_STREAM)
        return;
    vgpu_context_bind(search->job, handle->base.context);
    if (is_capturing(handle->real))
        search->found = VGPU_OBSTACLE_CAPTURE;
}

static bool has_capturing_lane(struct vgpu_job *job)
{
    const struct vgpu_context *context;
    LIST_FOREACH (context, &job->session->contexts.active, link) {
        vgpu_context_bind(job, context->id);
        for (size_t i = 0; i < VGPU_LANE_MAX; i++) {
            if (context->lane_streams[i].real && is_capturing(context->lane_streams[i].real))
                return true;
        }
    }
    return false;
}

/* A module's managed variables are among the ranges too. */
static bool has_managed(const struct vgpu_session *session)
{
    const struct vgpu_range *range;
    LIST_FOREACH (range, &session->memory->ranges.all, link) {
        if (((const struct vgpu_allocation *)range)->kind == VGPU_MANAGED)
            return true;
    }
    return false;
}

/* A stream on another host may be waiting for this one, and that session could not be parked
 * meanwhile. Two such programs could keep each other from waking. */
enum vgpu_obstacle vgpu_obstacle_find(struct vgpu_job *job)
{
    struct vgpu_session *session = job->session;
    if (has_managed(session))
        return VGPU_OBSTACLE_MANAGED;
    if (session->tenancy.seat->room.shares_memory)
        return VGPU_OBSTACLE_SHARED;
    if (session->engine)
        return VGPU_OBSTACLE_HOSTS;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    struct search search = {job, VGPU_OBSTACLE_NONE};
    twalk_r(session->by_handle, examine_handle, &search);
    return !search.found && has_capturing_lane(job) ? VGPU_OBSTACLE_CAPTURE : search.found;
}
