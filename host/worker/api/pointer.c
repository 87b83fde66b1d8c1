/* Pointer attributes, whose values have a type that depends on the attribute. */
#include "host/worker/memory/address_map.h"
#include "proto/worker_bodies.h"

CUresult vgpu_serve_vgpuDescribePointer(struct vgpu_job *job, CUdeviceptr address,
                                        CUpointer_attribute attribute, int lenient, uint64_t *first,
                                        uint64_t *second)
{
    /* A newer driver's attribute might not fit. */
    if (!first || !second || (unsigned)attribute > CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE)
        return CUDA_ERROR_INVALID_VALUE;
    union {
        uint64_t words[2];
        void *handle;
    } value = {{0}};
    void *values[] = {&value};
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, lenient ? vgpu_driver.cuPointerGetAttributes(1, &attribute, values, address)
                               : vgpu_driver.cuPointerGetAttribute(&value, attribute, address)));
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        value.words[0] = vgpu_pack_handle(&job->coder, VGPU_CONTEXT, value.handle);
    if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
        value.words[0] = vgpu_pack_handle(&job->coder, VGPU_POOL, value.handle);
    *first = value.words[0];
    *second = value.words[1];
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuPointerSetAttribute(struct vgpu_job *job, CUpointer_attribute attribute,
                                          CUdeviceptr ptr, unsigned int setting)
{
    if (attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    return VGPU_AWAY(job, vgpu_driver.cuPointerSetAttribute(&setting, attribute, ptr));
}
