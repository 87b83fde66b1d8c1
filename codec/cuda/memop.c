/* A wait and a write have the same members in the same places, and so have the other two. */
#include "codec/cuda/memop.h"

size_t vgpu_memop_bytes(CUstreamBatchMemOpType operation)
{
    if (operation == CU_STREAM_MEM_OP_WAIT_VALUE_32 || operation == CU_STREAM_MEM_OP_WRITE_VALUE_32)
        return sizeof(uint32_t);
    if (operation == CU_STREAM_MEM_OP_WAIT_VALUE_64 || operation == CU_STREAM_MEM_OP_WRITE_VALUE_64)
        return sizeof(uint64_t);
    return 0;
}

static bool is_known(CUstreamBatchMemOpType operation)
{
    return vgpu_memop_bytes(operation) || operation == CU_STREAM_MEM_OP_BARRIER ||
           operation == CU_STREAM_MEM_OP_FLUSH_REMOTE_WRITES;
}

bool vgpu_memop_read(const CUstreamBatchMemOpParams *from, vgpuMemop *to)
{
    size_t bytes = vgpu_memop_bytes(from->operation);
    *to = (vgpuMemop){.operation = from->operation, .flags = from->memoryBarrier.flags};
    if (bytes) {
        to->address = from->waitValue.address;
        to->value = bytes == sizeof(uint32_t) ? from->waitValue.value : from->waitValue.value64;
        to->flags = from->waitValue.flags;
    }
    return is_known(from->operation);
}

bool vgpu_memop_write(const vgpuMemop *from, CUstreamBatchMemOpParams *to)
{
    *to = (CUstreamBatchMemOpParams){.pad = {0}};
    to->operation = from->operation;
    if (vgpu_memop_bytes(from->operation)) {
        to->waitValue.address = from->address;
        to->waitValue.value64 = from->value;
        to->waitValue.flags = from->flags;
    } else {
        to->memoryBarrier.flags = from->flags;
    }
    return is_known(from->operation);
}
