/* Graph nodes' parameters, which hold pointers that mean nothing to the other side. */
#ifndef VGPU_STUB_API_NODE_H
#define VGPU_STUB_API_NODE_H

#include "stub/cuda/core/object.h"

/* Zeroed memory that lasts until the node goes or its parameters change size, which is as long as
 * the driver promises. */
void *vgpu_node_keep(struct vgpu_coder *coder, struct vgpu_item *node, size_t size);

struct vgpu_new_node {
    struct vgpu_item *item; /* for vgpu_item_created */
    struct vgpu_send send;  /* it waits unless the graph is sure to take a node there */
};

/* Picks the id of a node that is about to be added. */
CUresult vgpu_node_create(struct vgpu_call *call, const CUgraphNode *out, CUgraph handle,
                          const CUgraphNode *dependencies, size_t count, struct vgpu_new_node *new);

/* Fills in the graphs of a conditional node that has just been made. The node owns the array. */
CUresult vgpu_node_fetch_bodies(struct vgpu_call *call, CUgraphNode handle,
                                CUDA_CONDITIONAL_NODE_PARAMS *params);

#endif
