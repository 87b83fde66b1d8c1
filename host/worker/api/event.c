/* The calls on events that save round trips. */
#include "host/worker/core/driver_log.h"
#include "proto/worker_bodies.h"

CUresult vgpu_serve_vgpuRecordEarly(struct vgpu_job *job, CUevent event, CUstream stream)
{
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    vgpu_job_set_capture_mode(job, CU_STREAM_CAPTURE_MODE_RELAXED);
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuEventRecord(event, stream)));
    return VGPU_AWAY(job, vgpu_driver.cuEventSynchronize(event));
}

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
    /* With the queue, so that no thread destroys an event that this one never named. */
    VGPU_UNLOCKED(job, read_times(starts, ends, count, times));
    vgpu_driver_log_unmute(job);
    return CUDA_SUCCESS;
}
