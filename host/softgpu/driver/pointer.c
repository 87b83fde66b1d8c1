/* Pointer attributes. */
#include <string.h>

#include "host/softgpu/driver/context.h"

/* An attribute's value, and how many bytes of it the caller gets; 0 for an unknown attribute. */
struct answer {
    uint64_t value;
    size_t size;
};

static struct answer narrow(uint64_t value)
{
    return (struct answer){value, sizeof(unsigned)};
}

static struct answer wide(uint64_t value)
{
    return (struct answer){value, sizeof value};
}

static struct answer answer_for(const struct soft_region *region, CUpointer_attribute attribute,
                                uint64_t address)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return wide((uintptr_t)region->owner.handle);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return narrow(soft_is_host(region) || region->is_on_host ? CU_MEMORYTYPE_HOST
                                                                 : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return wide(address);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return wide(soft_is_host(region) || region->cpu_access || region->kind == SOFT_MANAGED
                        ? address
                        : 0);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return narrow(region->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
        return wide(region->id);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return narrow((uint64_t)region->owner.device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return wide(region->base);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return wide(region->size - region->padding);
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return wide(region->size);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return narrow(true);
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        return narrow(region->read_only ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ
                                        : CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return narrow(region->kind == SOFT_MANAGED);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return narrow(region->kind == SOFT_ALLOCATED);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
    case CU_POINTER_ATTRIBUTE_IS_HW_DECOMPRESS_CAPABLE:
        return narrow(false);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return wide(region->handle_types);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return wide((uintptr_t)region->pool);
    default:
        return (struct answer){0};
    }
}

static bool reachable_now(const struct soft_region *region)
{
    struct soft_context *context;
    return soft_context_find(NULL, &context) != CUDA_SUCCESS ||
           soft_region_is_reachable(region, &context->owner);
}

/* Memory that CUDA doesn't know gets null values, and device -1. */
static struct answer ask(CUpointer_attribute attribute, uint64_t address, bool *known)
{
    static const struct soft_region UNKNOWN;
    struct soft_region *region = soft_region_find(address);
    struct answer answer = answer_for(region ? region : &UNKNOWN, attribute, address);
    *known = region != NULL;
    if (!region)
        answer.value = attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? UINT64_MAX : 0;
    else if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER && !reachable_now(region))
        answer.value = 0;
    soft_region_drop(region);
    return answer;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    SOFT_ENTER();
    bool known;
    struct answer answer = ask(attribute, ptr, &known);
    bool is_address = attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER ||
                      attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER;
    SOFT_REQUIRE(data && known && answer.size && (answer.value || !is_address));
    memcpy(data, &answer.value, answer.size);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr)
{
    SOFT_ENTER();
    SOFT_REQUIRE(numAttributes && attributes && data);
    for (unsigned i = 0; i < numAttributes; i++) {
        bool known;
        struct answer answer = ask(attributes[i], ptr, &known);
        SOFT_REQUIRE(data[i] && answer.size);
        memcpy(data[i], &answer.value, answer.size);
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    SOFT_ENTER();
    SOFT_REQUIRE(value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    struct soft_region *region = soft_region_find(ptr);
    SOFT_REQUIRE(region);
    /* Callers pass a bool or an int; the first byte serves for both. */
    region->sync_memops = *(const unsigned char *)value != 0;
    soft_region_drop(region);
    return CUDA_SUCCESS;
}
