/* Stream-ordered allocation. */
#include "host/worker/memory.h"
#include "proto/worker_bodies.h"

CUresult vgpu_serve_cuMemAllocAsync(struct vgpu_job *job, CUdeviceptr *dptr, size_t bytesize,
                                    CUstream hStream)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(VGPU_AWAY(job, vgpu_driver.cuMemAllocAsync(dptr, bytesize, hStream)));
    return vgpu_memory_track_pooled(job, *dptr, bytesize);
}

CUresult vgpu_serve_cuMemAllocFromPoolAsync(struct vgpu_job *job, CUdeviceptr *dptr,
                                            size_t bytesize, CUmemoryPool pool, CUstream hStream)
{
    if (!dptr)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuMemAllocFromPoolAsync(dptr, bytesize, pool, hStream)));
    return vgpu_memory_track_pooled(job, *dptr, bytesize);
}

CUresult vgpu_serve_cuMemFreeAsync(struct vgpu_job *job, CUdeviceptr dptr, CUstream hStream)
{
    if (vgpu_memory_find_twin(job->session, dptr, 1))
        return CUDA_ERROR_INVALID_VALUE;
    /* A captured free only adds a node, and other nodes may still name the memory. */
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    vgpu_driver.cuStreamIsCapturing(hStream, &capture);
    struct vgpu_allocation going = {0};
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE)
        going = vgpu_memory_begin_free(job->session, dptr);
    return vgpu_memory_end_free(job->session, &going,
                                VGPU_AWAY(job, vgpu_driver.cuMemFreeAsync(dptr, hStream)));
}

/* Every attribute's value fits in a word, and one that is shorter is its low half. */

CUresult vgpu_serve_cuMemPoolGetAttribute(struct vgpu_job *job, CUmemoryPool pool,
                                          CUmemPool_attribute attr, uint64_t *setting)
{
    return VGPU_AWAY(job, vgpu_driver.cuMemPoolGetAttribute(pool, attr, setting));
}

CUresult vgpu_serve_cuMemPoolSetAttribute(struct vgpu_job *job, CUmemoryPool pool,
                                          CUmemPool_attribute attr, uint64_t setting)
{
    return VGPU_AWAY(job, vgpu_driver.cuMemPoolSetAttribute(pool, attr, &setting));
}
