/* Batches of memory operations and of decompressions, whose addresses lie in arrays of structs. */
#include "codec/cuda/memop.h"
#include "host/worker/memory/address_map.h"
#include "proto/cuda_coders.h"
#include "proto/worker_bodies.h"

void vgpu_inbound_CUstreamBatchMemOpParams(struct vgpu_coder *coder, const vgpuMemop *sent,
                                           CUstreamBatchMemOpParams *value)
{
    if (vgpu_coder_expect(coder, vgpu_memop_write(sent, value)))
        vgpu_owns(VGPU_OWNER(coder, struct vgpu_job, coder), sent->address,
                  vgpu_memop_bytes(sent->operation));
}

void vgpu_outbound_CUstreamBatchMemOpParams(struct vgpu_coder *coder,
                                            const CUstreamBatchMemOpParams *value, vgpuMemop *sent)
{
    vgpu_coder_expect(coder, vgpu_memop_read(value, sent));
}

/* The size of the output is only a hint, and may be zero. */
static bool owns_all(struct vgpu_job *job, const CUmemDecompressParams *one)
{
    return vgpu_owns(job, (uintptr_t)one->src, one->srcNumBytes) &&
           vgpu_owns(job, (uintptr_t)one->dst, one->dstNumBytes ? one->dstNumBytes : 1) &&
           vgpu_owns(job, (uintptr_t)one->dstActBytes, one->dstActBytes ? sizeof(cuuint32_t) : 0);
}

CUresult vgpu_serve_cuMemBatchDecompressAsync(struct vgpu_job *job,
                                              CUmemDecompressParams *paramsArray, size_t count,
                                              unsigned int flags, size_t *errorIndex,
                                              CUstream stream)
{
    for (size_t i = 0; paramsArray && i < count; i++) {
        if (owns_all(job, &paramsArray[i]))
            continue;
        if (errorIndex)
            *errorIndex = i;
        return job->coder.error;
    }
    return VGPU_AWAY(
        job, vgpu_driver.cuMemBatchDecompressAsync(paramsArray, count, flags, errorIndex, stream));
}
