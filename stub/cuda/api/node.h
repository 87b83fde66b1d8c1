/* Graph nodes' parameters, which hold pointers that mean nothing to the other side. */
#ifndef VGPU_STUB_API_NODE_H
#define VGPU_STUB_API_NODE_H

#include "stub/cuda/core/call.h"

/* Fills in the graphs of a conditional node that has just been made. The node owns the array. */
CUresult vgpu_node_fetch_bodies(struct vgpu_call *call, CUgraphNode handle,
                                CUDA_CONDITIONAL_NODE_PARAMS *params);

#endif
