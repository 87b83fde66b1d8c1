/* Many elapsed times in one reply. */
#include "host/worker/core/driver_log.h"
#include "proto/worker_bodies.h"

static CUresult read_times(const CUevent *starts, const CUevent *ends, unsigned count,
                           vgpuElapsedTime *times)
{
    for (unsigned i = 0; i < count; i++)
        times[i].outcome =
            starts[i] && ends[i]
                ? vgpu_driver.cuEventElapsedTime(&times[i].milliseconds, starts[i], ends[i])
                : CUDA_ERROR_INVALID_HANDLE;
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_vgpuElapsedTimes(struct vgpu_job *job, const CUevent *starts,
                                     const CUevent *ends, unsigned int count,
                                     vgpuElapsedTime *times)
{
    if (!starts || !ends || !times)
        return CUDA_ERROR_INVALID_VALUE;
    vgpu_driver_log_mute();
    VGPU_AWAY(job, read_times(starts, ends, count, times));
    vgpu_driver_log_unmute(job);
    return CUDA_SUCCESS;
}
