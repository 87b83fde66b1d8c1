#include "host/worker/failure.h"

void vgpu_failures_init(struct vgpu_failures *failures)
{
    TAILQ_INIT(&failures->untold);
}

void vgpu_failures_add(struct vgpu_failures *failures, struct vgpu_lane_failure *lane,
                       const char *method, CUresult error)
{
    if (lane->owed || lane->untold)
        lane->first.later++;
    else
        lane->first = (struct vgpu_failure){error, method, 0};
    if (!lane->untold)
        TAILQ_INSERT_TAIL(&failures->untold, lane, link);
    lane->owed = lane->untold = true;
}

struct vgpu_failure vgpu_failures_take(struct vgpu_failures *failures,
                                       struct vgpu_lane_failure *lane, CUresult own)
{
    struct vgpu_lane_failure *culprit = lane->owed ? lane : TAILQ_FIRST(&failures->untold);
    if (!culprit ||
        (own != CUDA_SUCCESS && own != CUDA_ERROR_NOT_READY && own != culprit->first.error))
        return (struct vgpu_failure){0};
    if (culprit->untold)
        TAILQ_REMOVE(&failures->untold, culprit, link);
    culprit->untold = false;
    lane->owed = false;
    return culprit->first;
}

void vgpu_failures_close_lane(struct vgpu_lane_failure *lane)
{
    lane->owed = false;
}
