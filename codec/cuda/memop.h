/* Stream memory operations, whose union is selected by a member of its own. This is pure. */
#ifndef VGPU_CODEC_CUDA_MEMOP_H
#define VGPU_CODEC_CUDA_MEMOP_H

#include <stdbool.h>

#include "proto/session.h"

/* Both are false for an operation that is not known. */
bool vgpu_memop_read(const CUstreamBatchMemOpParams *from, vgpuMemop *to);
bool vgpu_memop_write(const vgpuMemop *from, CUstreamBatchMemOpParams *to);

/* How many bytes it reads or writes. */
size_t vgpu_memop_bytes(CUstreamBatchMemOpType operation);

#endif
