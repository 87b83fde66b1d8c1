/* Streams. callback_wait.c has their waits for events. */
#include "host/worker/quota/sampler.h"
#include "proto/worker_bodies.h"

CUresult vgpu_serve_cuStreamDestroy(struct vgpu_job *job, CUstream hStream)
{
    vgpu_sampler_outlive_stream(job, job->stream_context, hStream);
    vgpu_context_restore(job);
    return VGPU_AWAY(job, vgpu_driver.cuStreamDestroy(hStream));
}
