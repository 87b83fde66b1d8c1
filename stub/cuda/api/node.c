#include "stub/cuda/api/node.h"

#include <stdlib.h>

#include "codec/cuda/memcpy3d.h"
#include "proto/cuda_coders.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/memory/callback_queue.h"
#include "stub/cuda/memory/operand.h"

enum {
    DEPENDENCIES_CHECKED = 256 /* a node with more waits */
};

void *vgpu_node_keep(struct vgpu_coder *coder, struct vgpu_item *node, size_t size)
{
    if (!node->node.kept || node->node.kept_size != size) {
        free(node->node.kept);
        node->node.kept = malloc(size + 1);
        node->node.kept_size = size;
    }
    if (!node->node.kept)
        vgpu_coder_fail(coder, CUDA_ERROR_OUT_OF_MEMORY);
    return node->node.kept ? memset(node->node.kept, 0, size) : NULL;
}

void vgpu_outbound_CudaHostNodeParams(struct vgpu_coder *coder, const CUDA_HOST_NODE_PARAMS *value,
                                      vgpuHostNode *sent)
{
    vgpu_coder_fail(coder, vgpu_callback_for_graph(vgpu_call_of(coder), value->fn, value->userData,
                                                   &sent->callback));
}

void vgpu_inbound_CudaHostNodeParams(struct vgpu_coder *coder, const vgpuHostNode *sent,
                                     CUDA_HOST_NODE_PARAMS *value)
{
    const struct vgpu_item *item = vgpu_item_find(VGPU_CALLBACK, sent->callback);
    if (vgpu_coder_expect(coder, item) && item)
        *value = (CUDA_HOST_NODE_PARAMS){item->callback.plain, item->callback.data};
}

static CUresult keep_side(struct vgpu_call *call, const vgpuMemcpy3d *copy3d,
                          vgpuMemcpy3dSide *side)
{
    struct vgpu_operand operand;
    VGPU_CUDA_TRY(vgpu_operand_init_memcpy3d(&operand, copy3d, side));
    VGPU_CUDA_TRY(vgpu_operand_keep(call, &operand));
    side->address += vgpu_operand_shift(&operand);
    return CUDA_SUCCESS;
}

void vgpu_outbound_CudaMemcpy3d(struct vgpu_coder *coder, const CUDA_MEMCPY3D *value,
                                vgpuMemcpy3d *sent)
{
    *sent = vgpu_memcpy3d_from_3d(value);
    struct vgpu_call inner = vgpu_call_begin_inner(vgpu_call_of(coder));
    CUresult result = keep_side(&inner, sent, &sent->source);
    vgpu_call_end_inner(vgpu_call_of(coder), &inner,
                        result ? result : keep_side(&inner, sent, &sent->target));
}

static void restore_side(const vgpuMemcpy3d *copy3d, vgpuMemcpy3dSide *side)
{
    struct vgpu_window span;
    if (!vgpu_memcpy3d_is_linear(side) || !vgpu_memcpy3d_span(copy3d, side, &span))
        return;
    struct vgpu_place place = vgpu_memory_locate(span.base, true);
    if (place.kind == VGPU_BACKING && side->type != CU_MEMORYTYPE_DEVICE)
        side->address = vgpu_place_alias(&place, side->address);
}

void vgpu_inbound_CudaMemcpy3d(struct vgpu_coder *coder, const vgpuMemcpy3d *sent,
                               CUDA_MEMCPY3D *value)
{
    (void)coder;
    vgpuMemcpy3d copy3d = *sent;
    restore_side(&copy3d, &copy3d.source);
    restore_side(&copy3d, &copy3d.target);
    *value = vgpu_memcpy3d_to_3d(&copy3d);
}

void vgpu_outbound_CudaMemsetNodeParams(struct vgpu_coder *coder,
                                        const CUDA_MEMSET_NODE_PARAMS *value,
                                        CUDA_MEMSET_NODE_PARAMS *sent)
{
    *sent = *value;
    struct vgpu_place place = vgpu_memory_locate(value->dst, true);
    if (place.kind == VGPU_REGISTERED)
        sent->dst = vgpu_place_alias(&place, value->dst);
    struct vgpu_call inner = vgpu_call_begin_inner(vgpu_call_of(coder));
    vgpu_call_end_inner(vgpu_call_of(coder), &inner, vgpu_twin_map(&inner, sent->dst));
}

void vgpu_inbound_CudaMemsetNodeParams(struct vgpu_coder *coder,
                                       const CUDA_MEMSET_NODE_PARAMS *sent,
                                       CUDA_MEMSET_NODE_PARAMS *value)
{
    (void)coder;
    *value = *sent;
}

struct array {
    void *pointer; /* to the pointer to its items */
    size_t size;
};

static void move_array(struct array array, char *to)
{
    const void *items;
    memcpy(&items, array.pointer, sizeof items);
    void *kept = items && to ? memcpy(to, items, array.size) : NULL;
    memcpy(array.pointer, &kept, sizeof kept);
}

/* Moves one or two arrays that a reply left in the arena into the node. */
static CUresult keep_arrays(struct vgpu_call *call, CUgraphNode handle, struct array first,
                            struct array second)
{
    struct vgpu_item *node = vgpu_item_find(VGPU_NODE, vgpu_id_of(handle));
    char *kept = node ? vgpu_node_keep(&call->coder, node, first.size + second.size) : NULL;
    move_array(first, kept);
    if (second.pointer)
        move_array(second, kept ? kept + first.size : NULL);
    return call->coder.error;
}

CUresult vgpu_cuGraphBatchMemOpNodeGetParams(struct vgpu_call *call, CUgraphNode hNode,
                                             CUDA_BATCH_MEM_OP_NODE_PARAMS *nodeParams_out)
{
    VGPU_CUDA_TRY(vgpu_wait_cuGraphBatchMemOpNodeGetParams(call, hNode, nodeParams_out));
    size_t size = nodeParams_out->count * sizeof *nodeParams_out->paramArray;
    return keep_arrays(call, hNode, (struct array){&nodeParams_out->paramArray, size},
                       (struct array){0});
}

CUresult vgpu_cuGraphMemAllocNodeGetParams(struct vgpu_call *call, CUgraphNode hNode,
                                           CUDA_MEM_ALLOC_NODE_PARAMS *params_out)
{
    VGPU_CUDA_TRY(vgpu_wait_cuGraphMemAllocNodeGetParams(call, hNode, params_out));
    size_t size = params_out->accessDescCount * sizeof *params_out->accessDescs;
    return keep_arrays(call, hNode, (struct array){&params_out->accessDescs, size},
                       (struct array){0});
}

CUresult
vgpu_cuGraphExternalSemaphoresSignalNodeGetParams(struct vgpu_call *call, CUgraphNode hNode,
                                                  CUDA_EXT_SEM_SIGNAL_NODE_PARAMS *params_out)
{
    VGPU_CUDA_TRY(vgpu_wait_cuGraphExternalSemaphoresSignalNodeGetParams(call, hNode, params_out));
    size_t count = params_out->numExtSems;
    return keep_arrays(
        call, hNode, (struct array){&params_out->extSemArray, count * sizeof(CUexternalSemaphore)},
        (struct array){&params_out->paramsArray, count * sizeof *params_out->paramsArray});
}

CUresult vgpu_cuGraphExternalSemaphoresWaitNodeGetParams(struct vgpu_call *call, CUgraphNode hNode,
                                                         CUDA_EXT_SEM_WAIT_NODE_PARAMS *params_out)
{
    VGPU_CUDA_TRY(vgpu_wait_cuGraphExternalSemaphoresWaitNodeGetParams(call, hNode, params_out));
    size_t count = params_out->numExtSems;
    return keep_arrays(
        call, hNode, (struct array){&params_out->extSemArray, count * sizeof(CUexternalSemaphore)},
        (struct array){&params_out->paramsArray, count * sizeof *params_out->paramsArray});
}

CUresult vgpu_node_fetch_bodies(struct vgpu_call *call, CUgraphNode handle,
                                CUDA_CONDITIONAL_NODE_PARAMS *params)
{
    struct vgpu_item *node = vgpu_item_find(VGPU_NODE, vgpu_id_of(handle));
    CUgraph *bodies =
        node ? vgpu_node_keep(&call->coder, node, params->size * sizeof(CUgraph)) : NULL;
    if (!bodies)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (unsigned i = 0; i < params->size; i++)
        VGPU_CUDA_TRY(vgpu_wait_vgpuConditionalBody(call, handle, i, &bodies[i]));
    params->phGraph_out = bodies;
    return CUDA_SUCCESS;
}

#define ARRAY_OF(items, count) ((struct array){&(items), (count) * sizeof(__typeof__(*(items)))})

CUresult vgpu_cuGraphNodeGetParams(struct vgpu_call *call, CUgraphNode hNode,
                                   CUgraphNodeParams *nodeParams)
{
    if (!nodeParams)
        return CUDA_ERROR_INVALID_VALUE;
    CUgraphNodeParams *found = memset(nodeParams, 0, sizeof *nodeParams);
    VGPU_CUDA_TRY(vgpu_wait_cuGraphNodeGetParams(call, hNode, found));
    switch (found->type) {
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        return keep_arrays(call, hNode, ARRAY_OF(found->memOp.paramArray, found->memOp.count),
                           (struct array){0});
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return keep_arrays(call, hNode,
                           ARRAY_OF(found->alloc.accessDescs, found->alloc.accessDescCount),
                           (struct array){0});
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL:
        return keep_arrays(
            call, hNode, ARRAY_OF(found->extSemSignal.extSemArray, found->extSemSignal.numExtSems),
            ARRAY_OF(found->extSemSignal.paramsArray, found->extSemSignal.numExtSems));
    case CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT:
        return keep_arrays(call, hNode,
                           ARRAY_OF(found->extSemWait.extSemArray, found->extSemWait.numExtSems),
                           ARRAY_OF(found->extSemWait.paramsArray, found->extSemWait.numExtSems));
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        return vgpu_node_fetch_bodies(call, hNode, &found->conditional);
    default:
        return CUDA_SUCCESS;
    }
}

/* A child graph or a body refuses some nodes, and so may one that allocates. */
static bool takes_any_node(struct vgpu_call *call, const struct vgpu_item *graph)
{
    return graph && !graph->base.parent && !vgpu_call_host(call)->has_graph_memory;
}

static bool are_distinct_nodes(const struct vgpu_item *graph, const CUgraphNode *nodes,
                               size_t count)
{
    if (count && (!nodes || count > DEPENDENCIES_CHECKED))
        return false;
    for (size_t i = 0; i < count; i++) {
        const struct vgpu_item *node = vgpu_item_find(VGPU_NODE, vgpu_id_of(nodes[i]));
        if (!node || node->base.parent != graph->base.id)
            return false;
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (nodes[earlier] == nodes[i])
                return false;
        }
    }
    return true;
}

CUresult vgpu_node_create(struct vgpu_call *call, const CUgraphNode *out, CUgraph handle,
                          const CUgraphNode *dependencies, size_t count, struct vgpu_new_node *new)
{
    const struct vgpu_item *graph = vgpu_item_find(VGPU_GRAPH, vgpu_id_of(handle));
    if (!out || !graph)
        return CUDA_ERROR_INVALID_VALUE;
    call->host = vgpu_host_of(graph->base.id);
    new->item = vgpu_item_create(call, VGPU_ADDED_NODE, graph->base.id);
    new->send =
        VGPU_SEND(.in_graph = true, .must_wait = !takes_any_node(call, graph) ||
                                                 !are_distinct_nodes(graph, dependencies, count));
    return new->item ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_cuGraphAddEmptyNode(struct vgpu_call *call, CUgraphNode *phGraphNode, CUgraph hGraph,
                                  const CUgraphNode *dependencies, size_t numDependencies)
{
    struct vgpu_new_node new;
    VGPU_CUDA_TRY(vgpu_node_create(call, phGraphNode, hGraph, dependencies, numDependencies, &new));
    return vgpu_item_created(new.item, phGraphNode,
                             vgpu_post_cuGraphAddEmptyNode(call, new.item->base.id, hGraph,
                                                           dependencies, numDependencies,
                                                           new.send));
}

/* Whether these bytes lie in one ordinary allocation of the context, which is the current one. */
static bool is_plain_memory(const struct vgpu_call *call, CUcontext context, CUdeviceptr address,
                            uint64_t size)
{
    struct vgpu_place place = vgpu_memory_locate(address, true);
    return size && place.kind == VGPU_ALLOCATED && vgpu_window_holds(place.span, address, size) &&
           place.context == vgpu_id_of(context) && place.context == call->thread->current;
}

static bool is_plain_set(const struct vgpu_call *call, CUcontext context,
                         const CUDA_MEMSET_NODE_PARAMS *set)
{
    return set && (set->elementSize == 1 || set->elementSize == 2 || set->elementSize == 4) &&
           set->height == 1 && set->dst % set->elementSize == 0 && set->width <= SIZE_MAX / 4 &&
           is_plain_memory(call, context, set->dst, set->width * set->elementSize);
}

CUresult vgpu_cuGraphAddMemsetNode(struct vgpu_call *call, CUgraphNode *phGraphNode, CUgraph hGraph,
                                   const CUgraphNode *dependencies, size_t numDependencies,
                                   const CUDA_MEMSET_NODE_PARAMS *memsetParams, CUcontext ctx)
{
    struct vgpu_new_node new;
    VGPU_CUDA_TRY(vgpu_node_create(call, phGraphNode, hGraph, dependencies, numDependencies, &new));
    new.send.must_wait |= !is_plain_set(call, ctx, memsetParams);
    return vgpu_item_created(new.item, phGraphNode,
                             vgpu_post_cuGraphAddMemsetNode(call, new.item->base.id, hGraph,
                                                            dependencies, numDependencies,
                                                            memsetParams, ctx, new.send));
}

static bool is_plain_side(const struct vgpu_call *call, CUcontext context,
                          const vgpuMemcpy3dSide *side, size_t width)
{
    return (side->type == CU_MEMORYTYPE_DEVICE || side->type == CU_MEMORYTYPE_UNIFIED) &&
           !(side->x | side->y | side->z | side->level) &&
           is_plain_memory(call, context, side->address, width);
}

static bool is_plain_copy(const struct vgpu_call *call, CUcontext context,
                          const CUDA_MEMCPY3D *given)
{
    vgpuMemcpy3d copy = given ? vgpu_memcpy3d_from_3d(given) : (vgpuMemcpy3d){0};
    return copy.height == 1 && copy.depth == 1 &&
           is_plain_side(call, context, &copy.source, copy.width) &&
           is_plain_side(call, context, &copy.target, copy.width);
}

CUresult vgpu_cuGraphAddMemcpyNode(struct vgpu_call *call, CUgraphNode *phGraphNode, CUgraph hGraph,
                                   const CUgraphNode *dependencies, size_t numDependencies,
                                   const CUDA_MEMCPY3D *copyParams, CUcontext ctx)
{
    struct vgpu_new_node new;
    VGPU_CUDA_TRY(vgpu_node_create(call, phGraphNode, hGraph, dependencies, numDependencies, &new));
    new.send.must_wait |= !is_plain_copy(call, ctx, copyParams);
    return vgpu_item_created(new.item, phGraphNode,
                             vgpu_post_cuGraphAddMemcpyNode(call, new.item->base.id, hGraph,
                                                            dependencies, numDependencies,
                                                            copyParams, ctx, new.send));
}
