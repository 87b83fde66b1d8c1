/* Checking and keeping what a node does, and doing it in a stream. */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "host/softgpu/driver/callback.h"
#include "host/softgpu/driver/event.h"
#include "host/softgpu/driver/launch.h"
#include "host/softgpu/driver/memop.h"
#include "host/softgpu/graph/graph.h"

enum {
    EXTRA_ENTRIES = 5
};

static CUresult find_context(CUcontext handle, struct soft_action *action)
{
    struct soft_context *context;
    SOFT_TRY(soft_context_find(handle, &context));
    action->context = context->owner.handle;
    return CUDA_SUCCESS;
}

static struct soft_request request_of(const CUDA_KERNEL_NODE_PARAMS_v3 *kernel, bool cooperative)
{
    return (struct soft_request){
        .shape = {{kernel->gridDimX, kernel->gridDimY, kernel->gridDimZ},
                  {kernel->blockDimX, kernel->blockDimY, kernel->blockDimZ},
                  kernel->sharedMemBytes},
        .cooperative = cooperative,
        .params = kernel->kernelParams,
        .extra = kernel->extra};
}

/* The context counts only for a CUkernel, which may stand in either field. */
static CUresult find_function(CUDA_KERNEL_NODE_PARAMS_v3 *kernel, struct soft_function **function)
{
    CUfunction handle = kernel->func ? kernel->func : (CUfunction)kernel->kern;
    struct soft_context *context = NULL;
    SOFT_REQUIRE(handle);
    kernel->kern = soft_handle_find(SOFT_KERNEL, handle) ? (CUkernel)handle : NULL;
    if (kernel->kern)
        SOFT_TRY(soft_context_find(kernel->ctx, &context));
    SOFT_TRY(soft_function_or_kernel(handle, context, function));
    kernel->func = (*function)->handle;
    kernel->ctx = (*function)->module->owner.handle;
    return CUDA_SUCCESS;
}

CUresult soft_action_check_context(const CUgraphNodeParams *params)
{
    SOFT_REQUIRE(params);
    if (params->type != CU_GRAPH_NODE_TYPE_KERNEL || !params->kernel.ctx)
        return CUDA_SUCCESS;
    CUDA_KERNEL_NODE_PARAMS_v3 kernel = params->kernel;
    struct soft_function *function;
    struct soft_context *given, *own;
    SOFT_TRY(soft_context_find(kernel.ctx, &given));
    SOFT_TRY(find_function(&kernel, &function));
    SOFT_TRY(soft_context_find(kernel.ctx, &own));
    return given->owner.handle == own->owner.handle ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

/* Keeps the arguments, then their size, then the pointers to them in the form that was given. */
static CUresult keep_kernel(struct soft_action *action, bool cooperative)
{
    CUDA_KERNEL_NODE_PARAMS_v3 *kernel = &action->params.kernel;
    struct soft_function *function;
    struct soft_view view;
    SOFT_TRY(find_function(kernel, &function));
    SOFT_TRY(soft_view_function(function, &view));
    const struct ptx_function *code = view.function;
    size_t size_at = ptx_align(code->param_bytes, alignof(size_t));
    uint8_t *bytes =
        calloc(1, size_at + sizeof(size_t) + (code->formal_count + EXTRA_ENTRIES) * sizeof(void *));
    SOFT_NEED_MEMORY(bytes);
    action->arguments = action->storage = bytes;
    action->context = kernel->ctx;
    struct soft_request request = request_of(kernel, cooperative);
    SOFT_TRY(soft_launch_prepare(&view, &request, bytes));
    size_t *size = (size_t *)(bytes + size_at);
    void **pointers = (void **)(size + 1);
    *size = code->param_bytes;
    if (kernel->extra) {
        void *extra[EXTRA_ENTRIES] = {CU_LAUNCH_PARAM_BUFFER_POINTER, bytes,
                                      CU_LAUNCH_PARAM_BUFFER_SIZE, size, CU_LAUNCH_PARAM_END};
        kernel->extra = memcpy(pointers, extra, sizeof extra);
    } else if (kernel->kernelParams) {
        for (uint32_t i = 0; i < code->formal_count; i++)
            pointers[i] = bytes + code->params[i].offset;
        kernel->kernelParams = pointers;
    }
    return CUDA_SUCCESS;
}

static void *keep(struct soft_action *action, const void *items, size_t count, size_t size)
{
    action->storage = count ? calloc(count, size) : NULL;
    return action->storage ? memcpy(action->storage, items, count * size) : NULL;
}

static CUresult keep_memops(struct soft_action *action)
{
    CUDA_BATCH_MEM_OP_NODE_PARAMS_v2 *batch = &action->params.memOp;
    SOFT_TRY(soft_memops_check(batch->paramArray, batch->count, batch->flags));
    batch->paramArray = keep(action, batch->paramArray, batch->count, sizeof *batch->paramArray);
    SOFT_NEED_MEMORY(batch->paramArray);
    return find_context(batch->ctx, action);
}

static CUresult keep_allocation(struct soft_action *action)
{
    CUDA_MEM_ALLOC_NODE_PARAMS_v2 *alloc = &action->params.alloc;
    struct soft_region *memory;
    SOFT_TRY(soft_graph_memory_create(alloc, &memory));
    action->memory = memory;
    alloc->dptr = memory->base;
    alloc->accessDescs =
        keep(action, alloc->accessDescs, alloc->accessDescCount, sizeof *alloc->accessDescs);
    return alloc->accessDescs || !alloc->accessDescCount ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult check_and_keep(struct soft_action *action, bool cooperative)
{
    const CUgraphNodeParams *params = &action->params;
    switch (params->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return keep_kernel(action, cooperative);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        SOFT_REQUIRE(!params->memcpy.flags && !params->memcpy.reserved);
        SOFT_TRY(soft_copy_check(&params->memcpy.copyParams, action->ends));
        return find_context(params->memcpy.copyCtx, action);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        SOFT_TRY(soft_fill_check(&params->memset, action->ends));
        return find_context(params->memset.ctx, action);
    case CU_GRAPH_NODE_TYPE_HOST:
        return params->host.fn ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    case CU_GRAPH_NODE_TYPE_GRAPH:
    case CU_GRAPH_NODE_TYPE_EMPTY:
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        return soft_handle_find(SOFT_EVENT, params->eventRecord.event) ? CUDA_SUCCESS
                                                                       : CUDA_ERROR_INVALID_VALUE;
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return keep_allocation(action);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return soft_graph_memory_find(params->free.dptr, &action->memory);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        return keep_memops(action);
    case CU_GRAPH_NODE_TYPE_CONDITIONAL:
        return soft_condition_keep(action);
    default:
        SOFT_REQUIRE(params->type < CU_GRAPH_NODE_TYPE_CONDITIONAL);
        return soft_refuse(CUDA_ERROR_NOT_SUPPORTED, "external semaphores need a real GPU");
    }
}

CUresult soft_action_create(const CUgraphNodeParams *params, bool cooperative,
                            struct soft_action **action)
{
    SOFT_REQUIRE(!params->reserved0[0] && !params->reserved0[1] && !params->reserved0[2] &&
                 !params->reserved2);
    struct soft_action *made = malloc(sizeof *made);
    SOFT_NEED_MEMORY(made);
    *made = (struct soft_action){.references = 1, .params = *params};
    CUresult result = check_and_keep(made, cooperative);
    if (result == CUDA_SUCCESS)
        *action = made;
    else
        soft_action_drop(made);
    return result;
}

void soft_action_drop(struct soft_action *action)
{
    if (--action->references)
        return;
    soft_graph_memory_drop(action->memory);
    soft_condition_drop(action->condition);
    free(action->storage);
    free(action);
}

CUresult soft_action_check_cluster(const struct soft_action *action,
                                   const struct soft_kernel_attributes *attributes)
{
    struct soft_function *function;
    struct soft_view view;
    /* A kernel that has been unloaded is found out at the launch. */
    if (action->params.type != CU_GRAPH_NODE_TYPE_KERNEL ||
        soft_function_find(action->params.kernel.func, &function) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    SOFT_TRY(soft_view_function(function, &view));
    struct soft_request request = request_of(&action->params.kernel, attributes->cooperative);
    return soft_cluster_check(&view, &request.shape, &attributes->cluster, request.cooperative);
}

static CUresult replay_kernel(const struct soft_action *action, bool cooperative,
                              struct soft_stream *stream)
{
    struct soft_function *function;
    struct soft_request request = request_of(&action->params.kernel, cooperative);
    SOFT_TRY(soft_function_find(action->params.kernel.func, &function));
    return soft_launch_submit(stream, function, &request, action->arguments);
}

CUresult soft_action_replay(const struct soft_action *action, bool cooperative,
                            struct soft_stream *stream)
{
    const CUgraphNodeParams *params = &action->params;
    switch (params->type) {
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return replay_kernel(action, cooperative, stream);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return soft_copy_submit(stream, &params->memcpy.copyParams, SOFT_REPLAYED);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return soft_fill_submit(stream, &params->memset, SOFT_REPLAYED);
    case CU_GRAPH_NODE_TYPE_HOST:
        return soft_submit_host_function(stream, params->host.fn, params->host.userData);
    case CU_GRAPH_NODE_TYPE_WAIT_EVENT:
        return soft_event_replay_wait(params->eventWait.event, stream);
    case CU_GRAPH_NODE_TYPE_EVENT_RECORD:
        return soft_event_replay_record(params->eventRecord.event, stream);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return soft_graph_memory_allocate(action->memory, stream);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return soft_graph_memory_free(action->memory, stream);
    case CU_GRAPH_NODE_TYPE_BATCH_MEM_OP:
        return soft_memops_submit(stream, params->memOp.paramArray, params->memOp.count);
    default:
        return CUDA_SUCCESS;
    }
}
