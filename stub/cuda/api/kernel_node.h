/* What the other calls on graphs need of kernel nodes. */
#ifndef VGPU_STUB_API_KERNEL_NODE_H
#define VGPU_STUB_API_KERNEL_NODE_H

#include "stub/cuda/core/call.h"

/* It has just been instantiated, and so has all the nodes that the graph has now. */
void vgpu_kernel_nodes_instantiated(CUgraphExec executable, CUgraph graph);

/* False if the parameters are another kind of node's. */
bool vgpu_kernel_node_from(const CUgraphNodeParams *general, CUDA_KERNEL_NODE_PARAMS *out);

#endif
