/* Discarding managed memory. */
#include "proto/worker_bodies.h"

/* Discarded pages may lose their bytes at any later time, until they are written or prefetched. The
 * client sends only bytes that differ, so its write might never arrive to stop that. Prefetching to
 * the host settles them, and still gives the device's memory back. */
CUresult vgpu_serve_cuMemDiscardBatchAsync(struct vgpu_job *job, CUdeviceptr *dptrs, size_t *sizes,
                                           size_t count, unsigned long long flags, CUstream hStream)
{
    CUmemLocation host = {.type = CU_MEM_LOCATION_TYPE_HOST};
    size_t first = 0;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, vgpu_driver.cuMemDiscardBatchAsync(dptrs, sizes, count, flags, hStream)));
    return VGPU_AWAY(job, vgpu_driver.cuMemPrefetchBatchAsync(dptrs, sizes, count, &host, &first, 1,
                                                              0, hStream));
}
