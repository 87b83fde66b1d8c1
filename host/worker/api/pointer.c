/* Pointer attributes, whose values have a type that depends on the attribute. */
#include "host/worker/memory/address_map.h"
#include "proto/cuda_enums.h"
#include "proto/worker_bodies.h"

/* How far away the address lies by which the driver has known this byte from the start. */
static uint64_t shift_of(struct vgpu_job *job, CUdeviceptr address)
{
    const struct vgpu_allocation *twin = vgpu_memory_find_twin(job->session, address, 1);
    return twin && twin->alias ? twin->alias - twin->range.span.base : 0;
}

static bool is_address(CUpointer_attribute attribute)
{
    return attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER ||
           attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER ||
           attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ||
           attribute == CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR;
}

CUresult vgpu_serve_vgpuDescribePointer(struct vgpu_job *job, CUdeviceptr address,
                                        CUpointer_attribute attribute, int lenient, uint64_t *first,
                                        uint64_t *second)
{
    /* A newer driver's attribute might not fit. */
    if (!first || !second || (unsigned)attribute > VGPU_ENUM_LAST(CUpointer_attribute))
        return CUDA_ERROR_INVALID_VALUE;
    union {
        uint64_t words[2];
        void *handle;
    } value = {{0}};
    void *values[] = {&value};
    uint64_t shift = shift_of(job, address);
    address += shift;
    VGPU_CUDA_TRY(
        VGPU_AWAY(job, lenient ? vgpu_driver.cuPointerGetAttributes(1, &attribute, values, address)
                               : vgpu_driver.cuPointerGetAttribute(&value, attribute, address)));
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        value.words[0] = vgpu_pack_handle(&job->coder, VGPU_CONTEXT, value.handle);
    if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
        value.words[0] = vgpu_pack_handle(&job->coder, VGPU_POOL, value.handle);
    *first = value.words[0] - (value.words[0] && is_address(attribute) ? shift : 0);
    *second = value.words[1];
    return CUDA_SUCCESS;
}

CUresult vgpu_serve_cuPointerSetAttribute(struct vgpu_job *job, CUpointer_attribute attribute,
                                          CUdeviceptr ptr, unsigned int setting)
{
    if (attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
        return CUDA_ERROR_INVALID_VALUE;
    ptr += shift_of(job, ptr);
    return VGPU_AWAY(job, vgpu_driver.cuPointerSetAttribute(&setting, attribute, ptr));
}
