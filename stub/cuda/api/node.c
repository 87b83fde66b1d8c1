#include "stub/cuda/api/node.h"

#include <stdlib.h>

#include "codec/cuda/memcpy3d.h"
#include "proto/cuda_coders.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/arguments.h"
#include "stub/cuda/memory/callback_queue.h"
#include "stub/cuda/memory/operand.h"

/* Zeroed memory that lasts until the node goes or its parameters change size, which is as long as
 * the driver promises. */
static void *keep_in(struct vgpu_coder *coder, struct vgpu_item *node, size_t size)
{
    if (!node->kept.bytes || node->kept.size != size) {
        free(node->kept.bytes);
        node->kept.bytes = malloc(size + 1);
        node->kept.size = size;
    }
    if (!node->kept.bytes)
        vgpu_coder_fail(coder, CUDA_ERROR_OUT_OF_MEMORY);
    return node->kept.bytes ? memset(node->kept.bytes, 0, size) : NULL;
}

/* A node may name a kernel, and the context to run it in, while another is current. */
static CUresult find_info(struct vgpu_call *call, const vgpuKernelNode *node,
                          struct vgpu_kernel_info **info)
{
    CUfunction code = node->function ? node->function : (CUfunction)node->kernel;
    const struct vgpu_item *item = vgpu_item_find(VGPU_FUNCTION, vgpu_id_of(code));
    if (!item)
        return code ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE;
    uint64_t current = call->thread->current,
             own = item->base.context ? item->base.context : vgpu_id_of(node->context);
    call->thread->current = own ? own : current;
    CUresult result = vgpu_kernel_info_find(call, code, NULL, info);
    call->thread->current = current;
    return result;
}

void vgpu_outbound_CudaKernelNodeParams(struct vgpu_coder *coder,
                                        const CUDA_KERNEL_NODE_PARAMS *value, vgpuKernelNode *sent)
{
    /* With a function, the other two are ignored, and so may hold anything. */
    *sent = (vgpuKernelNode){.function = value->func,
                             .kernel = value->func ? NULL : value->kern,
                             .context = value->func ? NULL : value->ctx,
                             .grid = {value->gridDimX, value->gridDimY, value->gridDimZ},
                             .block = {value->blockDimX, value->blockDimY, value->blockDimZ},
                             .shared = value->sharedMemBytes};
    struct vgpu_call *call = vgpu_call_of(coder), inner = vgpu_call_begin_inner(call);
    struct vgpu_kernel_info *info;
    CUresult result = find_info(&inner, sent, &info);
    if (result == CUDA_SUCCESS)
        result = vgpu_arguments_pack(&inner, info, value->kernelParams, value->extra,
                                     &sent->arguments, &sent->packed);
    vgpu_call_end_inner(call, &inner, result);
    call->message.send.takes_null = true; /* one of the function and the kernel is */
}

void vgpu_inbound_CudaKernelNodeParams(struct vgpu_coder *coder, const vgpuKernelNode *sent,
                                       CUDA_KERNEL_NODE_PARAMS *value)
{
    struct vgpu_call *call = vgpu_call_of(coder), inner = vgpu_call_begin_inner(call);
    struct vgpu_item *node = vgpu_item_find(VGPU_NODE, call->message.parent);
    struct vgpu_kernel_info *info = NULL;
    vgpu_call_end_inner(call, &inner, find_info(&inner, sent, &info));
    if (coder->error || !info ||
        !vgpu_coder_expect(coder, node && sent->arguments.size <= VGPU_ARGUMENT_BYTES_MAX))
        return;
    size_t pointers = (info->parameter_count + 2) / 2 * 2; /* which keeps the bytes aligned */
    void **each = keep_in(coder, node, pointers * sizeof *each + info->argument_bytes);
    if (!each)
        return;
    char *bytes = (char *)(each + pointers);
    if (sent->arguments.bytes)
        memcpy(bytes, sent->arguments.bytes, VGPU_MIN(sent->arguments.size, info->argument_bytes));
    for (unsigned i = 0; i < info->parameter_count; i++)
        each[i] = bytes + info->parameters[i].offset;
    *value = (CUDA_KERNEL_NODE_PARAMS){
        sent->function, sent->grid[0],  sent->grid[1],
        sent->grid[2],  sent->block[0], sent->block[1],
        sent->block[2], sent->shared,   info->parameter_count ? each : NULL,
        NULL,           sent->kernel,   sent->context};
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
    char *kept = node ? keep_in(&call->coder, node, first.size + second.size) : NULL;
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
    CUgraph *bodies = node ? keep_in(&call->coder, node, params->size * sizeof(CUgraph)) : NULL;
    if (!bodies)
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (unsigned i = 0; i < params->size; i++)
        VGPU_CUDA_TRY(vgpu_wait_vgpuConditionalBody(call, handle, i, &bodies[i]));
    params->phGraph_out = bodies;
    return CUDA_SUCCESS;
}

CUresult vgpu_cuGraphKernelNodeSetAttribute(struct vgpu_call *call, CUgraphNode hNode,
                                            CUkernelNodeAttrID attr,
                                            const CUkernelNodeAttrValue *value)
{
    VGPU_CUDA_TRY(vgpu_wait_cuGraphKernelNodeSetAttribute(call, hNode, attr, value));
    if (attr != CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE || !value ||
        !value->deviceUpdatableKernelNode.deviceUpdatable)
        return CUDA_SUCCESS;
    /* The driver answers through this input. */
    return vgpu_wait_cuGraphKernelNodeGetAttribute(call, hNode, attr,
                                                   (CUkernelNodeAttrValue *)value);
}

/* The first form's struct is the start of the newest one's. */

static CUDA_KERNEL_NODE_PARAMS *widen(const CUDA_KERNEL_NODE_PARAMS_v1 *old,
                                      CUDA_KERNEL_NODE_PARAMS *room)
{
    return old ? memcpy(room, old, sizeof *old) : NULL;
}

CUresult vgpu_cuGraphAddKernelNode_old(struct vgpu_call *call, CUgraphNode *phGraphNode,
                                       CUgraph hGraph, const CUgraphNode *dependencies,
                                       size_t numDependencies,
                                       const CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    CUDA_KERNEL_NODE_PARAMS room = {0};
    return vgpu_wait_cuGraphAddKernelNode(call, phGraphNode, hGraph, dependencies, numDependencies,
                                          widen(nodeParams, &room));
}

CUresult vgpu_cuGraphKernelNodeSetParams_old(struct vgpu_call *call, CUgraphNode hNode,
                                             const CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    CUDA_KERNEL_NODE_PARAMS room = {0};
    return vgpu_wait_cuGraphKernelNodeSetParams(call, hNode, widen(nodeParams, &room));
}

CUresult vgpu_cuGraphExecKernelNodeSetParams_old(struct vgpu_call *call, CUgraphExec hGraphExec,
                                                 CUgraphNode hNode,
                                                 const CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    CUDA_KERNEL_NODE_PARAMS room = {0};
    return vgpu_wait_cuGraphExecKernelNodeSetParams(call, hGraphExec, hNode,
                                                    widen(nodeParams, &room));
}

CUresult vgpu_cuGraphKernelNodeGetParams_old(struct vgpu_call *call, CUgraphNode hNode,
                                             CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    if (!nodeParams)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_KERNEL_NODE_PARAMS found = {0};
    VGPU_CUDA_TRY(vgpu_wait_cuGraphKernelNodeGetParams(call, hNode, &found));
    memcpy(nodeParams, &found, sizeof *nodeParams);
    return CUDA_SUCCESS;
}
