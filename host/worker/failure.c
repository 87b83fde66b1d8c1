#include "host/worker/failure.h"

static void drop_settled(struct vgpu_failures *failures)
{
    size_t kept = 0;
    for (size_t i = 0; i < failures->count; i++) {
        if (failures->at[i].owed || failures->at[i].untold)
            failures->at[kept++] = failures->at[i];
    }
    failures->count = kept;
}

bool vgpu_failures_add(struct vgpu_failures *failures, struct vgpu_failure failure)
{
    struct vgpu_failure *kept = failures->at, *end = kept + failures->count;
    while (kept < end && (kept->lane != failure.lane || kept->context != failure.context))
        kept++;
    if (kept < end)
        kept->later++;
    else if (failures->count < VGPU_FAILURE_MAX)
        failures->at[failures->count++] = failure;
    else
        return false;
    kept->owed = kept->untold = true;
    return true;
}

struct vgpu_failure vgpu_failures_take(struct vgpu_failures *failures, uint32_t lane,
                                       uint64_t context, CUresult own)
{
    for (size_t i = 0; i < failures->count; i++) {
        struct vgpu_failure *kept = &failures->at[i], failure = *kept;
        bool is_due = kept->untold || (kept->owed && kept->lane == lane);
        if (!is_due || (kept->context && kept->context != context) ||
            (own != CUDA_SUCCESS && own != CUDA_ERROR_NOT_READY && own != kept->error))
            continue;
        kept->untold = false;
        kept->owed &= kept->lane != lane;
        drop_settled(failures);
        return failure;
    }
    return (struct vgpu_failure){0};
}

void vgpu_failures_close_lane(struct vgpu_failures *failures, uint32_t lane)
{
    for (size_t i = 0; i < failures->count; i++)
        failures->at[i].owed &= failures->at[i].lane != lane;
    drop_settled(failures);
}

void vgpu_failures_close_context(struct vgpu_failures *failures, uint64_t context)
{
    for (size_t i = 0; i < failures->count; i++) {
        if (failures->at[i].context == context)
            failures->at[i].owed = failures->at[i].untold = false;
    }
    drop_settled(failures);
}
