/* What the other calls on graphs need of kernel nodes. */
#ifndef VGPU_STUB_API_KERNEL_NODE_H
#define VGPU_STUB_API_KERNEL_NODE_H

#include "stub/cuda/core/call.h"

/* It has just been instantiated, and so has all the nodes that the graph has now. */
void vgpu_kernel_nodes_instantiated(CUgraphExec executable, CUgraph graph);

/* cuGraphAddNode, with a kernel's parameters. */
CUresult vgpu_kernel_node_add(struct vgpu_call *call, CUgraphNode *out, CUgraph graph,
                              const CUgraphNode *dependencies, const CUgraphEdgeData *edges,
                              size_t count, CUgraphNodeParams *parameters);

#endif
