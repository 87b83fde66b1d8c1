/* Kernel nodes. Adding or changing one is posted where a launch of the same shape would be. */
#include "stub/cuda/api/kernel_node.h"

#include "proto/cuda_coders.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/arguments.h"
#include "stub/cuda/api/node.h"
#include "stub/cuda/core/alias.h"

static _Atomic uint64_t last_serial; /* of the nodes that the stub has added */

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

/* With a function, the kernel is ignored, and so may hold anything. So was the context, until the
 * forms of CUDA 13.4. */
static vgpuKernelNode without_arguments(const struct vgpu_call *call,
                                        const CUDA_KERNEL_NODE_PARAMS *value)
{
    bool heeds_context = !value->func || call->function == VGPU_FUNCTION_cuGraphAddNode_v3 ||
                         call->function == VGPU_FUNCTION_cuGraphNodeSetParams_v2;
    return (vgpuKernelNode){.function = value->func,
                            .kernel = value->func ? NULL : value->kern,
                            .context = heeds_context ? value->ctx : NULL,
                            .grid = {value->gridDimX, value->gridDimY, value->gridDimZ},
                            .block = {value->blockDimX, value->blockDimY, value->blockDimZ},
                            .shared = value->sharedMemBytes};
}

void vgpu_outbound_CudaKernelNodeParams(struct vgpu_coder *coder,
                                        const CUDA_KERNEL_NODE_PARAMS *value, vgpuKernelNode *sent)
{
    *sent = without_arguments(vgpu_call_of(coder), value);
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
    void **each = vgpu_node_keep(coder, node, pointers * sizeof *each + info->argument_bytes);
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

/* The launch that a node's parameters describe. All zero if they name no code that is known. */
struct node_launch {
    struct vgpu_kernel_info *info;
    struct vgpu_shape shape;
    uint32_t version;
    uint64_t context, hash;
    bool is_accepted; /* in a node with no attributes */
};

static struct node_launch examine(struct vgpu_call *call, const CUDA_KERNEL_NODE_PARAMS *params)
{
    vgpuKernelNode node = params ? without_arguments(call, params) : (vgpuKernelNode){0};
    uint64_t id = node.function ? vgpu_id_of(node.function) : vgpu_id_of(node.kernel);
    const struct vgpu_item *code = vgpu_item_find(VGPU_FUNCTION, id);
    struct node_launch launch = {.shape.shared = node.shared};
    if (!params || !code || find_info(call, &node, &launch.info) != CUDA_SUCCESS)
        return (struct node_launch){0};
    memcpy(launch.shape.grid, node.grid, sizeof node.grid);
    memcpy(launch.shape.block, node.block, sizeof node.block);
    launch.version = vgpu_kernel_info_version(launch.info);
    launch.context = code->base.context ? code->base.context
                     : node.context     ? vgpu_id_of(node.context)
                                        : call->thread->current;
    launch.hash = vgpu_shape_hash(&launch.shape, id ^ launch.version);
    if (params->extra || (!params->kernelParams && launch.info->parameter_count))
        launch.hash = 0;
    /* Only the driver knows which other contexts can run the function. */
    if (node.context && vgpu_id_of(node.context) != launch.context)
        launch.hash = launch.context = 0;
    launch.is_accepted = launch.hash && !launch.info->needs_cluster && !vgpu_sets_clusters &&
                         vgpu_kernel_info_accepts(launch.info, &launch.shape, launch.version);
    return launch;
}

_Static_assert(sizeof(CUDA_KERNEL_NODE_PARAMS) == sizeof(CUDA_KERNEL_NODE_PARAMS_v3),
               "they are alike");

static struct node_launch examine_general(struct vgpu_call *call, const CUgraphNodeParams *general)
{
    if (!general || general->type != CU_GRAPH_NODE_TYPE_KERNEL)
        return (struct node_launch){0};
    CUDA_KERNEL_NODE_PARAMS params;
    memcpy(&params, &general->kernel, sizeof params);
    return examine(call, &params);
}

static struct vgpu_item *find_node(CUgraphNode handle)
{
    return vgpu_item_find(VGPU_NODE, vgpu_id_of(handle));
}

static bool is_sure_in(const struct vgpu_item *item, const struct node_launch *launch)
{
    return item && launch->hash && item->node.context == launch->context &&
           (item->node.shape == launch->hash || (item->node.is_plain && launch->is_accepted));
}

/* An executable graph keeps the context that the node had. */
static CUresult note_accepted(struct vgpu_item *item, const struct node_launch *launch,
                              CUresult result)
{
    if (result != CUDA_SUCCESS || !item)
        return result;
    if (item->node.context != launch->context)
        item->node.serial = item->node.executable = 0;
    item->node.context = launch->context;
    item->node.shape = launch->hash;
    return CUDA_SUCCESS;
}

static CUresult note_added(struct vgpu_item *item, CUgraphNode *out,
                           const struct node_launch *launch, CUresult result)
{
    if (note_accepted(item, launch, result) == CUDA_SUCCESS && launch->info && !launch->is_accepted)
        vgpu_kernel_info_learn(launch->info, &launch->shape, launch->version);
    item->node.is_plain = true;
    item->node.serial = ++last_serial;
    return vgpu_item_created(item, out, result);
}

CUresult vgpu_cuGraphAddKernelNode(struct vgpu_call *call, CUgraphNode *phGraphNode, CUgraph hGraph,
                                   const CUgraphNode *dependencies, size_t numDependencies,
                                   const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    struct vgpu_new_node new;
    VGPU_CUDA_TRY(vgpu_node_create(call, phGraphNode, hGraph, dependencies, numDependencies, &new));
    struct node_launch launch = examine(call, nodeParams);
    new.send.must_wait |= !launch.is_accepted;
    return note_added(new.item, phGraphNode, &launch,
                      vgpu_post_cuGraphAddKernelNode(call, new.item->base.id, hGraph, dependencies,
                                                     numDependencies, nodeParams, new.send));
}

CUresult vgpu_kernel_node_add(struct vgpu_call *call, CUgraphNode *out, CUgraph graph,
                              const CUgraphNode *dependencies, const CUgraphEdgeData *edges,
                              size_t count, CUgraphNodeParams *parameters)
{
    struct vgpu_new_node new;
    VGPU_CUDA_TRY(vgpu_node_create(call, out, graph, dependencies, count, &new));
    struct node_launch launch = examine_general(call, parameters);
    new.send.must_wait |= !launch.is_accepted || edges;
    return note_added(new.item, out, &launch,
                      vgpu_post_vgpuAddKernelNode(call, new.item->base.id, graph, dependencies,
                                                  edges, count, parameters, new.send));
}

CUresult vgpu_cuGraphKernelNodeGetParams(struct vgpu_call *call, CUgraphNode hNode,
                                         CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    VGPU_CUDA_TRY(vgpu_wait_cuGraphKernelNodeGetParams(call, hNode, nodeParams));
    struct node_launch launch = examine(call, nodeParams);
    return note_accepted(find_node(hNode), &launch, CUDA_SUCCESS);
}

static struct vgpu_send send_change(bool is_sure)
{
    return VGPU_SEND(.in_graph = true, .must_wait = !is_sure);
}

CUresult vgpu_cuGraphKernelNodeSetParams(struct vgpu_call *call, CUgraphNode hNode,
                                         const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    struct vgpu_item *node = find_node(hNode);
    struct node_launch launch = examine(call, nodeParams);
    struct vgpu_send send = send_change(is_sure_in(node, &launch));
    return note_accepted(node, &launch,
                         vgpu_post_cuGraphKernelNodeSetParams(call, hNode, nodeParams, send));
}

CUresult vgpu_cuGraphNodeSetParams(struct vgpu_call *call, CUgraphNode hNode,
                                   CUgraphNodeParams *nodeParams)
{
    struct vgpu_item *node = find_node(hNode);
    struct node_launch launch = examine_general(call, nodeParams);
    struct vgpu_send send = send_change(is_sure_in(node, &launch));
    return note_accepted(node, &launch,
                         vgpu_post_cuGraphNodeSetParams(call, hNode, nodeParams, send));
}

CUresult vgpu_cuGraphNodeSetParams_v2(struct vgpu_call *call, CUgraphNode hNode,
                                      CUgraphNodeParams *nodeParams)
{
    return vgpu_cuGraphNodeSetParams(call, hNode, nodeParams);
}

void vgpu_kernel_nodes_instantiated(CUgraphExec executable, CUgraph graph)
{
    struct vgpu_item *item = vgpu_item_find(VGPU_EXECUTABLE, vgpu_id_of(executable));
    if (!item)
        return;
    item->executable.graph = vgpu_id_of(graph);
    item->executable.node_serial = last_serial;
}

static bool has_node(CUgraphExec handle, const struct vgpu_item *node)
{
    const struct vgpu_item *executable =
        vgpu_item_find(VGPU_EXECUTABLE, vgpu_alias_resolve(handle));
    return executable && node &&
           (node->node.executable == executable->base.id ||
            (node->base.parent == executable->executable.graph && node->node.serial &&
             node->node.serial <= executable->executable.node_serial));
}

static CUresult note_updated(CUgraphExec executable, struct vgpu_item *node,
                             const struct node_launch *launch, struct vgpu_send send,
                             CUresult result)
{
    if (send.must_wait && node && note_accepted(node, launch, result) == CUDA_SUCCESS)
        node->node.executable = vgpu_alias_resolve(executable);
    return result;
}

CUresult vgpu_cuGraphExecKernelNodeSetParams(struct vgpu_call *call, CUgraphExec hGraphExec,
                                             CUgraphNode hNode,
                                             const CUDA_KERNEL_NODE_PARAMS *nodeParams)
{
    struct vgpu_item *node = find_node(hNode);
    struct node_launch launch = examine(call, nodeParams);
    struct vgpu_send send = send_change(has_node(hGraphExec, node) && is_sure_in(node, &launch));
    return note_updated(
        hGraphExec, node, &launch, send,
        vgpu_post_cuGraphExecKernelNodeSetParams(call, hGraphExec, hNode, nodeParams, send));
}

CUresult vgpu_cuGraphExecNodeSetParams(struct vgpu_call *call, CUgraphExec hGraphExec,
                                       CUgraphNode hNode, CUgraphNodeParams *nodeParams)
{
    struct vgpu_item *node = find_node(hNode);
    struct node_launch launch = examine_general(call, nodeParams);
    struct vgpu_send send = send_change(has_node(hGraphExec, node) && is_sure_in(node, &launch));
    return note_updated(
        hGraphExec, node, &launch, send,
        vgpu_post_cuGraphExecNodeSetParams(call, hGraphExec, hNode, nodeParams, send));
}

static void note_attributes(CUgraphNode handle)
{
    struct vgpu_item *node = find_node(handle);
    if (node) {
        node->node.is_plain = false;
        node->node.shape = 0;
    }
}

CUresult vgpu_cuGraphKernelNodeCopyAttributes(struct vgpu_call *call, CUgraphNode dst,
                                              CUgraphNode src)
{
    note_attributes(dst);
    return vgpu_wait_cuGraphKernelNodeCopyAttributes(call, dst, src);
}

CUresult vgpu_cuGraphKernelNodeSetAttribute(struct vgpu_call *call, CUgraphNode hNode,
                                            CUkernelNodeAttrID attr,
                                            const CUkernelNodeAttrValue *value)
{
    note_attributes(hNode);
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
    return vgpu_cuGraphAddKernelNode(call, phGraphNode, hGraph, dependencies, numDependencies,
                                     widen(nodeParams, &room));
}

CUresult vgpu_cuGraphKernelNodeSetParams_old(struct vgpu_call *call, CUgraphNode hNode,
                                             const CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    CUDA_KERNEL_NODE_PARAMS room = {0};
    return vgpu_cuGraphKernelNodeSetParams(call, hNode, widen(nodeParams, &room));
}

CUresult vgpu_cuGraphExecKernelNodeSetParams_old(struct vgpu_call *call, CUgraphExec hGraphExec,
                                                 CUgraphNode hNode,
                                                 const CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    CUDA_KERNEL_NODE_PARAMS room = {0};
    return vgpu_cuGraphExecKernelNodeSetParams(call, hGraphExec, hNode, widen(nodeParams, &room));
}

CUresult vgpu_cuGraphKernelNodeGetParams_old(struct vgpu_call *call, CUgraphNode hNode,
                                             CUDA_KERNEL_NODE_PARAMS_v1 *nodeParams)
{
    if (!nodeParams)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_KERNEL_NODE_PARAMS found = {0};
    VGPU_CUDA_TRY(vgpu_cuGraphKernelNodeGetParams(call, hNode, &found));
    memcpy(nodeParams, &found, sizeof *nodeParams);
    return CUDA_SUCCESS;
}
