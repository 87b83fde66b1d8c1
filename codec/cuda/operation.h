/* Stream memory operations, whose union is selected by a member of its own. This is pure. */
#ifndef VGPU_CODEC_CUDA_OPERATION_H
#define VGPU_CODEC_CUDA_OPERATION_H

#include <stdbool.h>

#include "proto/session.h"

/* Both are false for an operation that is not known. */
bool vgpu_operation_read(const CUstreamBatchMemOpParams *from, vgpuMemoryOperation *to);
bool vgpu_operation_write(const vgpuMemoryOperation *from, CUstreamBatchMemOpParams *to);

/* How many bytes it reads or writes. */
size_t vgpu_operation_bytes(CUstreamBatchMemOpType operation);

#endif
