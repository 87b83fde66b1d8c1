/* The calls on pools whose values have a type that depends on the attribute, and locations. */
#include "proto/cuda_coders.h"
#include "proto/cuda_enums.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/object.h"

static size_t pool_attribute_size(CUmemPool_attribute attribute)
{
    _Static_assert(VGPU_ENUM_LAST(CUmemPool_attribute) == 15,
                   "each newer attribute needs its size here");
    bool is_wide = attribute == CU_MEMPOOL_ATTR_MAX_POOL_SIZE ||
                   (attribute >= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD &&
                    attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    return is_wide ? sizeof(cuuint64_t) : sizeof(int);
}

/* The host's ordinal becomes the program's, if the pool is on a device that the program sees. */
static CUresult get_location(struct vgpu_call *call, CUmemoryPool pool, CUmemLocation *location)
{
    uint64_t type = 0, id = 0;
    VGPU_CUDA_TRY(
        vgpu_wait_cuMemPoolGetAttribute(call, pool, CU_MEMPOOL_ATTR_LOCATION_TYPE, &type));
    VGPU_CUDA_TRY(vgpu_wait_cuMemPoolGetAttribute(call, pool, CU_MEMPOOL_ATTR_LOCATION_ID, &id));
    *location = (CUmemLocation){.type = (CUmemLocationType)type, .id = (int)id};
    if (type != CU_MEM_LOCATION_TYPE_DEVICE)
        return CUDA_SUCCESS;
    *location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_INVISIBLE, .id = CU_DEVICE_INVALID};
    for (CUdevice i = 0; i < vgpu_process.device_count; i++) {
        const struct vgpu_device *device = &vgpu_process.devices[i];
        if (device->host == call->host && device->ordinal == (int)id)
            *location = (CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = i};
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemPoolGetAttribute(struct vgpu_call *call, CUmemoryPool pool,
                                    CUmemPool_attribute attr, void *value)
{
    if (!value || !VGPU_IN_ENUM(CUmemPool_attribute, attr))
        return CUDA_ERROR_INVALID_VALUE;
    if (attr == CU_MEMPOOL_ATTR_LOCATION_ID || attr == CU_MEMPOOL_ATTR_LOCATION_TYPE) {
        CUmemLocation location;
        VGPU_CUDA_TRY(get_location(call, pool, &location));
        *(int *)value = attr == CU_MEMPOOL_ATTR_LOCATION_ID ? location.id : (int)location.type;
        return CUDA_SUCCESS;
    }
    uint64_t setting = 0;
    VGPU_CUDA_TRY(vgpu_wait_cuMemPoolGetAttribute(call, pool, attr, &setting));
    memcpy(value, &setting, pool_attribute_size(attr));
    return CUDA_SUCCESS;
}

CUresult vgpu_cuMemPoolSetAttribute(struct vgpu_call *call, CUmemoryPool pool,
                                    CUmemPool_attribute attr, void *value)
{
    if (!value || !VGPU_IN_ENUM(CUmemPool_attribute, attr))
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t setting = 0;
    memcpy(&setting, value, pool_attribute_size(attr));
    return vgpu_wait_cuMemPoolSetAttribute(call, pool, attr, setting);
}

void vgpu_outbound_CUmemLocation(struct vgpu_coder *coder, const CUmemLocation *value,
                                 CUmemLocation *sent)
{
    *sent = *value;
    /* A device is reported to have one locality domain, which is all of it. */
    if (value->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN) {
        if (value->localized.localityDomainId)
            vgpu_coder_fail(coder, CUDA_ERROR_INVALID_VALUE);
        sent->type = CU_MEM_LOCATION_TYPE_DEVICE;
        sent->id = value->localized.deviceId;
    }
    if (sent->type == CU_MEM_LOCATION_TYPE_DEVICE)
        sent->id = vgpu_pack_device(coder, sent->id);
}

void vgpu_inbound_CUmemLocation(struct vgpu_coder *coder, const CUmemLocation *sent,
                                CUmemLocation *value)
{
    *value = *sent;
    if (sent->type == CU_MEM_LOCATION_TYPE_DEVICE)
        value->id = vgpu_unpack_device(coder, sent->id);
}
