#include "host/worker/core/failure.h"

static void drop_reported(struct vgpu_failures *failures)
{
    size_t kept = 0;
    for (size_t i = 0; i < failures->count; i++) {
        if (failures->at[i].is_due_to_lane || failures->at[i].is_unreported)
            failures->at[kept++] = failures->at[i];
    }
    failures->count = kept;
}

bool vgpu_failures_add(struct vgpu_failures *failures, struct vgpu_failure failure)
{
    pthread_mutex_lock(&failures->lock);
    struct vgpu_failure *kept = failures->at, *end = kept + failures->count;
    while (kept < end && (kept->lane != failure.lane || kept->context != failure.context ||
                          kept->graph != failure.graph))
        kept++;
    bool fits = kept < failures->at + VGPU_FAILURE_MAX;
    if (kept < end)
        kept->later++;
    else if (fits)
        failures->at[failures->count++] = failure;
    if (fits)
        kept->is_due_to_lane = kept->is_unreported = true;
    pthread_mutex_unlock(&failures->lock);
    return fits;
}

static bool is_due(const struct vgpu_failure *kept, uint32_t lane)
{
    return kept->is_unreported || (kept->is_due_to_lane && kept->lane == lane);
}

static struct vgpu_failure report(struct vgpu_failure *kept, uint32_t lane)
{
    struct vgpu_failure failure = *kept;
    kept->is_unreported = false;
    kept->is_due_to_lane &= kept->lane != lane;
    return failure;
}

struct vgpu_failure vgpu_failures_in_graph(struct vgpu_failures *failures, uint32_t lane,
                                           uint64_t graph, bool takes)
{
    struct vgpu_failure failure = {0};
    if (!failures->count)
        return failure;
    pthread_mutex_lock(&failures->lock);
    for (size_t i = 0; i < failures->count && !failure.error; i++) {
        struct vgpu_failure *kept = &failures->at[i];
        if (graph && kept->graph == graph && is_due(kept, lane))
            failure = takes ? report(kept, lane) : *kept;
    }
    drop_reported(failures);
    pthread_mutex_unlock(&failures->lock);
    return failure;
}

struct vgpu_failure vgpu_failures_take(struct vgpu_failures *failures, uint32_t lane,
                                       uint64_t context, CUresult own)
{
    struct vgpu_failure failure = {0};
    if (!failures->count)
        return failure;
    pthread_mutex_lock(&failures->lock);
    for (size_t i = 0; i < failures->count && !failure.error; i++) {
        struct vgpu_failure *kept = &failures->at[i];
        if (!is_due(kept, lane) || (kept->context && kept->context != context) ||
            (own != CUDA_SUCCESS && own != CUDA_ERROR_NOT_READY && own != kept->error))
            continue;
        failure = report(kept, lane);
    }
    drop_reported(failures);
    pthread_mutex_unlock(&failures->lock);
    return failure;
}

void vgpu_failures_close_lane(struct vgpu_failures *failures, uint32_t lane)
{
    pthread_mutex_lock(&failures->lock);
    for (size_t i = 0; i < failures->count; i++)
        failures->at[i].is_due_to_lane &= failures->at[i].lane != lane;
    drop_reported(failures);
    pthread_mutex_unlock(&failures->lock);
}

void vgpu_failures_close_context(struct vgpu_failures *failures, uint64_t context)
{
    pthread_mutex_lock(&failures->lock);
    for (size_t i = 0; i < failures->count; i++) {
        if (failures->at[i].context == context)
            failures->at[i].is_due_to_lane = failures->at[i].is_unreported = false;
    }
    drop_reported(failures);
    pthread_mutex_unlock(&failures->lock);
}
