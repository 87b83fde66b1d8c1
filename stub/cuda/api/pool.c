/* The calls on pools whose values have a type that depends on the attribute, and locations. */
#include "proto/cuda_coders.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/object.h"

static size_t pool_attribute_size(CUmemPool_attribute attribute)
{
    return attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD ? sizeof(int) : sizeof(cuuint64_t);
}

CUresult vgpu_cuMemPoolGetAttribute(struct vgpu_call *call, CUmemoryPool pool,
                                    CUmemPool_attribute attr, void *value)
{
    if (!value || (unsigned)attr > CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t setting = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuMemPoolGetAttribute(call, pool, attr, &setting));
    memcpy(value, &setting, pool_attribute_size(attr));
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemPoolSetAttribute(struct vgpu_call *call, CUmemoryPool pool,
                                    CUmemPool_attribute attr, void *value)
{
    if (!value || (unsigned)attr > CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t setting = 0;
    memcpy(&setting, value, pool_attribute_size(attr));
    return vgpu_wait_cuMemPoolSetAttribute(call, pool, attr, setting);
}

void vgpu_outbound_CUmemLocation(struct vgpu_coder *coder, const CUmemLocation *value,
                                 CUmemLocation *sent)
{
    *sent = *value;
    if (value->type == CU_MEM_LOCATION_TYPE_DEVICE)
        sent->id = vgpu_pack_device(coder, value->id);
}

void vgpu_inbound_CUmemLocation(struct vgpu_coder *coder, const CUmemLocation *sent,
                                CUmemLocation *value)
{
    *value = *sent;
    if (sent->type == CU_MEM_LOCATION_TYPE_DEVICE)
        value->id = vgpu_unpack_device(coder, sent->id);
}
