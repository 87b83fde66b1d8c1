/* The occupancy of every size of cluster, in one reply. */
#include "host/worker/core/driver_log.h"
#include "proto/worker_bodies.h"

static CUresult try_widths(CUfunction function, CUlaunchConfig config, CUlaunchAttribute *cluster,
                           vgpuClusterOccupancy *occupancy)
{
    for (unsigned i = 0; i < VGPU_CLUSTER_WIDTH_MAX; i++) {
        config.gridDimX = cluster->value.clusterDim.x = i + 1;
        occupancy->results[i] =
            vgpu_driver.cuOccupancyMaxActiveClusters(&occupancy->counts[i], function, &config);
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuClusterOccupancies(struct vgpu_job *job, CUfunction function,
                                           const CUlaunchConfig *config,
                                           vgpuClusterOccupancy *occupancy)
{
    CUlaunchAttribute *cluster = NULL;
    for (unsigned i = 0; config && config->attrs && i < config->numAttrs; i++) {
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            cluster = &config->attrs[i];
    }
    if (!cluster || !occupancy)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_driver_log_mute();
    VGPU_AWAY(job, try_widths(function, *config, cluster, occupancy));
    vgpu_driver_log_unmute(job);
    return CUDA_SUCCESS;
}
