/* Pointer attributes. The stub answers the common ones itself, since frameworks ask all the time.
 */
#include "proto/cuda_enums.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/memory/access.h"
#include "stub/cuda/memory/address_map.h"

/* The bytes in each attribute's value. */
static const unsigned char SIZES[] = {
    [CU_POINTER_ATTRIBUTE_CONTEXT] = sizeof(CUcontext),
    [CU_POINTER_ATTRIBUTE_MEMORY_TYPE] = sizeof(unsigned),
    [CU_POINTER_ATTRIBUTE_DEVICE_POINTER] = sizeof(CUdeviceptr),
    [CU_POINTER_ATTRIBUTE_HOST_POINTER] = sizeof(void *),
    [CU_POINTER_ATTRIBUTE_P2P_TOKENS] = sizeof(CUDA_POINTER_ATTRIBUTE_P2P_TOKENS),
    [CU_POINTER_ATTRIBUTE_SYNC_MEMOPS] = sizeof(unsigned),
    [CU_POINTER_ATTRIBUTE_BUFFER_ID] = sizeof(unsigned long long),
    [CU_POINTER_ATTRIBUTE_IS_MANAGED] = sizeof(unsigned),
    [CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL] = sizeof(int),
    [CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE] = sizeof(bool),
    [CU_POINTER_ATTRIBUTE_RANGE_START_ADDR] = sizeof(CUdeviceptr),
    [CU_POINTER_ATTRIBUTE_RANGE_SIZE] = sizeof(size_t),
    [CU_POINTER_ATTRIBUTE_MAPPED] = sizeof(bool),
    [CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES] = sizeof(unsigned),
    [CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE] = sizeof(bool),
    [CU_POINTER_ATTRIBUTE_ACCESS_FLAGS] = sizeof(CUDA_POINTER_ATTRIBUTE_ACCESS_FLAGS),
    [CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE] = sizeof(CUmemoryPool),
    [CU_POINTER_ATTRIBUTE_MAPPING_SIZE] = sizeof(size_t),
    [CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR] = sizeof(CUdeviceptr),
    [CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID] = sizeof(unsigned long long),
    [CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE] = sizeof(bool),
    [CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL] = sizeof(int),
};
_Static_assert(VGPU_COUNT(SIZES) == VGPU_ENUM_LAST(CUpointer_attribute) + 1,
               "each newer attribute needs its size here, of two words at most");

static CUdeviceptr on_host(const struct vgpu_place *place, CUdeviceptr address)
{
    return place->kind == VGPU_REGISTERED ? vgpu_place_alias(place, address) : address;
}

/* Memory from a pool, or mapped by the program, has no context. It has an address for the devices
 * that may use it, which is all that launchers ask. */
static bool answer_for_device(const struct vgpu_call *call, const struct vgpu_place *place,
                              CUpointer_attribute attribute, CUdeviceptr address, uint64_t *value)
{
    const struct vgpu_item *current = vgpu_item_find(VGPU_CONTEXT, call->thread->current);
    if (!current || !current->context.is_active)
        return false;
    bool is_pooled = place->pool_device == &vgpu_process.devices[current->context.device];
    if (!is_pooled &&
        !(place->kind == VGPU_UNSEEN && vgpu_access_covers((struct vgpu_window){address, 1})))
        return false;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *value = address;
        return true;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *value = CU_MEMORYTYPE_DEVICE;
        return true;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *value = false;
        return true;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        if (is_pooled)
            *value = (uint64_t)current->context.device;
        return is_pooled;
    default:
        return false;
    }
}

/* False where only the driver knows. */
static bool answer(const struct vgpu_place *place, CUpointer_attribute attribute,
                   CUdeviceptr address, uint64_t *value)
{
    const struct vgpu_item *context = vgpu_item_find(VGPU_CONTEXT, place->context);
    bool is_pinned = place->kind != VGPU_ALLOCATED && place->kind != VGPU_MANAGED;
    if (!context || place->owner || place->kind == VGPU_IMPORTED)
        return false;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *value = place->context;
        return true;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *value = is_pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        return true;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *value = on_host(place, address);
        return true;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *value = place->kind == VGPU_MANAGED;
        return true;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *value = (uint64_t)context->context.device;
        return true;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *value = place->span.base;
        return true;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *value = place->span.size;
        return true;
    default:
        return false;
    }
}

static CUresult ask(struct vgpu_call *call, CUpointer_attribute attribute, CUdeviceptr address,
                    bool lenient, uint64_t value[2])
{
    VGPU_CUDA_TRY(
        vgpu_wait_vgpuDescribePointer(call, address, attribute, lenient, &value[0], &value[1]));
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT)
        value[0] = vgpu_id_of(vgpu_unpack_handle(&call->coder, VGPU_CONTEXT, value[0]));
    if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE)
        value[0] = vgpu_id_of(vgpu_unpack_handle(&call->coder, VGPU_POOL, value[0]));
    if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL && (int32_t)value[0] >= 0)
        value[0] = (uint64_t)vgpu_unpack_device(&call->coder, (int32_t)value[0]);
    return call->coder.error;
}

/* A `lenient` caller gets a null value where the other gets an error. */
static CUresult get(struct vgpu_call *call, const struct vgpu_place *place, void *data,
                    CUpointer_attribute attribute, CUdeviceptr address, bool lenient)
{
    if (!data || (unsigned)attribute >= VGPU_COUNT(SIZES) || !SIZES[attribute])
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t value[2] = {0};
    bool has_value = place->kind != VGPU_PAGEABLE;
    if (attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER) {
        has_value = place->kind == VGPU_PINNED || place->is_shared || place->twin;
        if (has_value)
            value[0] = place->kind == VGPU_BACKING ? vgpu_place_alias(place, address) : address;
    } else if (!has_value) {
        bool is_ordinal = attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ||
                          attribute == CU_POINTER_ATTRIBUTE_LOCALITY_DOMAIN_ORDINAL;
        value[0] = is_ordinal ? UINT64_MAX : 0;
    } else if (!answer(place, attribute, address, value) &&
               !answer_for_device(call, place, attribute, address, value)) {
        VGPU_CUDA_TRY(ask(call, attribute, on_host(place, address), lenient, value));
    }
    if (!has_value && !lenient)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(data, value, SIZES[attribute]);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuPointerGetAttribute(struct vgpu_call *call, void *data,
                                    CUpointer_attribute attribute, CUdeviceptr ptr)
{
    struct vgpu_place place = vgpu_memory_locate(ptr, false);
    return get(call, &place, data, attribute, ptr, false);
}

CUresult vgpu_cuPointerGetAttributes(struct vgpu_call *call, unsigned int numAttributes,
                                     CUpointer_attribute *attributes, void **data, CUdeviceptr ptr)
{
    if (!numAttributes || !attributes || !data)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_place place = vgpu_memory_locate(ptr, false);
    for (unsigned i = 0; i < numAttributes; i++)
        VGPU_CUDA_TRY(get(call, &place, data[i], attributes[i], ptr, true));
    return CUDA_SUCCESS;
}

/* The host has whole pages of what the program can touch, and may have registered memory at another
 * address.
 */
CUresult vgpu_cuMemGetAddressRange(struct vgpu_call *call, CUdeviceptr *pbase, size_t *psize,
                                   CUdeviceptr dptr)
{
    struct vgpu_place place = vgpu_memory_locate(dptr, true);
    if (!vgpu_place_is_hosted(&place))
        return vgpu_wait_cuMemGetAddressRange(call, pbase, psize, dptr);
    struct vgpu_item *context;
    VGPU_CUDA_TRY(vgpu_context_find(call, NULL, &context));
    if (pbase)
        *pbase = place.span.base;
    if (psize)
        *psize = place.span.size;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuPointerSetAttribute(struct vgpu_call *call, const void *value,
                                    CUpointer_attribute attribute, CUdeviceptr ptr)
{
    struct vgpu_place place = vgpu_memory_locate(ptr, false);
    if (!value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS || place.kind == VGPU_PAGEABLE)
        return CUDA_ERROR_INVALID_VALUE;
    unsigned setting;
    memcpy(&setting, value, sizeof setting);
    return vgpu_wait_cuPointerSetAttribute(call, attribute, on_host(&place, ptr), setting);
}
