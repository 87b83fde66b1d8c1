/* Stream memory operations, and decompression. To a twin, one is like a kernel that is given its
 * address. */
#include "codec/cuda/memop.h"
#include "proto/cuda_coders.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/memory/callback_queue.h"
#include "stub/cuda/memory/twin.h"

static CUresult before(struct vgpu_call *call, CUdeviceptr address)
{
    VGPU_CUDA_TRY(vgpu_twin_map(call, address));
    return vgpu_twin_before_kernel(call);
}

CUresult vgpu_cuStreamWaitValue32(struct vgpu_call *call, CUstream stream, CUdeviceptr addr,
                                  cuuint32_t value, unsigned int flags)
{
    VGPU_CUDA_TRY(before(call, addr));
    VGPU_CUDA_TRY(vgpu_wait_cuStreamWaitValue32(call, stream, addr, value, flags));
    return vgpu_callbacks_synchronize_twins(call, stream);
}

CUresult vgpu_cuStreamWaitValue64(struct vgpu_call *call, CUstream stream, CUdeviceptr addr,
                                  cuuint64_t value, unsigned int flags)
{
    VGPU_CUDA_TRY(before(call, addr));
    VGPU_CUDA_TRY(vgpu_wait_cuStreamWaitValue64(call, stream, addr, value, flags));
    return vgpu_callbacks_synchronize_twins(call, stream);
}

CUresult vgpu_cuStreamWriteValue32(struct vgpu_call *call, CUstream stream, CUdeviceptr addr,
                                   cuuint32_t value, unsigned int flags)
{
    VGPU_CUDA_TRY(before(call, addr));
    return vgpu_wait_cuStreamWriteValue32(call, stream, addr, value, flags);
}

CUresult vgpu_cuStreamWriteValue64(struct vgpu_call *call, CUstream stream, CUdeviceptr addr,
                                   cuuint64_t value, unsigned int flags)
{
    VGPU_CUDA_TRY(vgpu_twin_map(call, value));
    VGPU_CUDA_TRY(before(call, addr));
    return vgpu_wait_cuStreamWriteValue64(call, stream, addr, value, flags);
}

CUresult vgpu_cuStreamBatchMemOp(struct vgpu_call *call, CUstream stream, unsigned int count,
                                 CUstreamBatchMemOpParams *paramArray, unsigned int flags)
{
    /* Packing maps the twins, and a twin that is new to tracking is sent whole. */
    VGPU_CUDA_TRY(vgpu_twin_before_kernel(call));
    VGPU_CUDA_TRY(vgpu_wait_cuStreamBatchMemOp(call, stream, count, paramArray, flags));
    for (unsigned i = 0; paramArray && i < count; i++) {
        if (paramArray[i].operation == CU_STREAM_MEM_OP_WAIT_VALUE_32 ||
            paramArray[i].operation == CU_STREAM_MEM_OP_WAIT_VALUE_64)
            return vgpu_callbacks_synchronize_twins(call, stream);
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemBatchDecompressAsync(struct vgpu_call *call, CUmemDecompressParams *paramsArray,
                                        size_t count, unsigned int flags, size_t *errorIndex,
                                        CUstream stream)
{
    for (size_t i = 0; paramsArray && i < count; i++) {
        VGPU_CUDA_TRY(vgpu_twin_map(call, (uintptr_t)paramsArray[i].src));
        VGPU_CUDA_TRY(vgpu_twin_map(call, (uintptr_t)paramsArray[i].dst));
        VGPU_CUDA_TRY(vgpu_twin_map(call, (uintptr_t)paramsArray[i].dstActBytes));
    }
    VGPU_CUDA_TRY(vgpu_twin_before_kernel(call));
    return vgpu_wait_cuMemBatchDecompressAsync(call, paramsArray, count, flags, errorIndex, stream);
}

void vgpu_outbound_CUstreamBatchMemOpParams(struct vgpu_coder *coder,
                                            const CUstreamBatchMemOpParams *value, vgpuMemop *sent)
{
    struct vgpu_call inner = vgpu_call_begin_inner(vgpu_call_of(coder));
    CUresult result = vgpu_memop_read(value, sent) ? vgpu_twin_map(&inner, sent->address)
                                                   : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS && value->operation == CU_STREAM_MEM_OP_WRITE_VALUE_64)
        result = vgpu_twin_map(&inner, value->writeValue.value64);
    vgpu_call_end_inner(vgpu_call_of(coder), &inner, result);
}

void vgpu_inbound_CUstreamBatchMemOpParams(struct vgpu_coder *coder, const vgpuMemop *sent,
                                           CUstreamBatchMemOpParams *value)
{
    vgpu_coder_expect(coder, vgpu_memop_write(sent, value));
}
