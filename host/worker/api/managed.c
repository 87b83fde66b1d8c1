/* Discarding managed memory, and attaching it to a stream. */
#include "host/worker/memory/address_map.h"
#include "proto/worker_bodies.h"

/* Discarded pages may lose their bytes at any later time, until they are written or prefetched. The
 * client sends only bytes that differ, so its write might never arrive to stop that. Prefetching to
 * the host stops that too, and still gives the device's memory back. */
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

/* The driver wants the start and the length of the whole of its own allocation. */
CUresult vgpu_serve_cuStreamAttachMemAsync(struct vgpu_job *job, CUstream hStream, CUdeviceptr dptr,
                                           size_t length, unsigned int flags)
{
    const struct vgpu_allocation *whole = vgpu_memory_find_twin(job->session, dptr, 1);
    if (whole && whole->kind == VGPU_MANAGED && whole->range.span.base == dptr &&
        (!length || length == whole->range.span.size)) {
        dptr -= whole->skew;
        length = 0;
    }
    return VGPU_AWAY(job, vgpu_driver.cuStreamAttachMemAsync(hStream, dptr, length, flags));
}
