#include "host/softgpu/driver/launch.h"

#include <stdalign.h>
#include <string.h>

#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/event.h"
#include "host/softgpu/driver/function.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/output.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/driver/services.h"
#include "host/softgpu/driver/slice.h"
#include "host/softgpu/graph/capture.h"

enum {
    EXTRA_MAX = 16 /* entries of `extra`, keys and values together */
};

struct queued_launch {
    struct soft_module *module;
    const struct ptx_function *function;
    struct soft_shape shape;
    bool cooperative;
    uint64_t id;
};

/* It says so where kernels print, which the program's user sees and a host's log is not. */
static void skip(const struct ptx_function *kernel)
{
    static const char NOTICE[] = "vgpu software device: DRY RUN: kernels that need a real GPU are "
                                 "not run, so this program's results are wrong\n";
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&said))
        soft_output_add(true, NOTICE, sizeof NOTICE - 1, SIZE_MAX);
    vgpu_log(VGPU_LOG_INFO, "the dry run skips %.200s", kernel->name);
}

static void run_launch(const void *data, const void *params, struct soft_runner *runner)
{
    const struct queued_launch *queued = data;
    if (queued->function->is_skipped) {
        skip(queued->function);
        return;
    }
    struct soft_launch launch = {
        .model = &soft_settings.model,
        .program = queued->module->program,
        .function = queued->function,
        .variables = queued->module->addresses,
        .params = params,
        .shape = queued->shape,
        .id = queued->id,
        .cooperative = queued->cooperative,
        .context = &queued->module->owner,
        .services = &SOFT_SERVICES,
        .cancel = &runner->cancelled,
    };
    struct vgpu_error error;
    soft_slice_enter(queued->module->owner.device);
    CUresult fault = soft_engine_run(runner->engine, &launch, &error);
    soft_slice_leave(queued->module->owner.device);
    if (fault != CUDA_SUCCESS)
        soft_raise_fault(fault, &error);
}

static void finish_launch(const void *data)
{
    soft_module_drop(((const struct queued_launch *)data)->module);
}

static CUresult check_shape(const struct soft_view *view, const struct soft_request *request)
{
    const uint32_t *grid = request->shape.grid, *block = request->shape.block;
    const uint32_t *required = view->function->required_block;
    SOFT_REQUIRE(grid[0] && grid[1] && grid[2] && block[0] && block[1] && block[2]);
    SOFT_REQUIRE(grid[0] <= SOFT_GRID_X_MAX && grid[1] <= SOFT_GRID_YZ_MAX &&
                 grid[2] <= SOFT_GRID_YZ_MAX);
    SOFT_REQUIRE(block[0] <= SOFT_THREADS_PER_BLOCK && block[1] <= SOFT_THREADS_PER_BLOCK &&
                 block[2] <= SOFT_BLOCK_Z_MAX);
    uint32_t threads = block[0] * block[1] * block[2];
    SOFT_REQUIRE(threads <= SOFT_THREADS_PER_BLOCK &&
                 (!view->function->max_threads || threads <= view->function->max_threads));
    if (threads > soft_max_threads(view))
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    SOFT_REQUIRE(!required[0] || memcmp(required, block, sizeof request->shape.block) == 0);
    SOFT_REQUIRE(request->shape.dynamic_shared <= soft_max_dynamic_shared(view));
    if (!request->cooperative)
        return CUDA_SUCCESS;
    uint64_t fit = (uint64_t)soft_resident_blocks(view, threads, request->shape.dynamic_shared) *
                   soft_settings.model.multiprocessors;
    return (uint64_t)grid[0] * grid[1] * grid[2] <= fit ? CUDA_SUCCESS
                                                        : CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
}

static CUresult copy_extra(const struct ptx_function *function, void **extra, uint8_t *bytes)
{
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (int i = 0; extra[i] != CU_LAUNCH_PARAM_END; i += 2) {
        SOFT_REQUIRE(i < EXTRA_MAX);
        if (extra[i] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[i + 1];
        else if (extra[i] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[i + 1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    if (function->param_bytes == 0)
        return CUDA_SUCCESS;
    SOFT_REQUIRE(buffer && size && *size && *size <= PTX_MAX_PARAM_BYTES);
    /* NVIDIA's driver takes a buffer that ends early, as NCCL's launches show. */
    size_t given = VGPU_MIN(*size, function->param_bytes);
    memcpy(bytes, buffer, given);
    memset(bytes + given, SOFT_PATTERN, function->param_bytes - given);
    return CUDA_SUCCESS;
}

static CUresult copy_params(const struct ptx_function *function, const struct soft_request *request,
                            uint8_t *bytes)
{
    SOFT_REQUIRE(!request->params || !request->extra);
    if (request->extra)
        return copy_extra(function, request->extra, bytes);
    for (uint32_t i = 0; i < function->formal_count; i++) {
        SOFT_REQUIRE(request->params && request->params[i]);
        memcpy(bytes + function->params[i].offset, request->params[i], function->params[i].size);
    }
    return CUDA_SUCCESS;
}

/* A kernel runs in its stream's context. A function needs its own, as stream's and as current. */
static CUresult find_function(CUfunction handle, const struct soft_stream *stream,
                              struct soft_function **function)
{
    SOFT_TRY(soft_function_or_kernel(handle, stream->context, function));
    if ((*function)->handle != handle)
        return CUDA_SUCCESS;
    struct soft_context *current;
    SOFT_TRY(soft_context_find(NULL, &current));
    bool at_home = current->owner.id == stream->context->owner.id &&
                   (*function)->module->owner.id == current->owner.id;
    return at_home ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult soft_launch_prepare(const struct soft_view *view, const struct soft_request *request,
                             uint8_t *params)
{
    SOFT_TRY(check_shape(view, request));
    return copy_params(view->function, request, params);
}

CUresult soft_launch_submit(struct soft_stream *stream, const struct soft_function *function,
                            const struct soft_request *request, const void *params)
{
    struct queued_launch queued = {function->module,
                                   &function->module->program->functions[function->index],
                                   request->shape, request->cooperative, soft_new_id()};
    struct soft_work work = {.run = run_launch,
                             .finish = finish_launch,
                             .data = &queued,
                             .data_size = sizeof queued,
                             .bytes = params,
                             .byte_count = queued.function->param_bytes};
    function->module->references++;
    return soft_submit(stream, &work, NULL);
}

CUresult soft_launch(const struct soft_request *request)
{
    struct soft_stream *stream;
    struct soft_function *function;
    struct soft_view view;
    alignas(32) uint8_t params[PTX_MAX_PARAM_BYTES];
    SOFT_TRY(soft_stream_find(request->stream, &stream));
    SOFT_TRY(find_function(request->function, stream, &function));
    SOFT_TRY(soft_view_function(function, &view));
    SOFT_TRY(soft_launch_prepare(&view, request, params));
    SOFT_TRY(soft_cluster_check(&view, &request->shape, &request->cluster, request->cooperative));
    if (stream->capture)
        return soft_capture_launch(stream, request);
    if (!soft_is_strict(SOFT_WAITS) || function->is_loaded)
        return soft_launch_submit(stream, function, request, params);
    function->is_loaded = true;
    SOFT_TRY(soft_synchronize_implicitly(stream->context));
    return soft_launch(request);
}

CUresult cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
                        unsigned int gridDimZ, unsigned int blockDimX, unsigned int blockDimY,
                        unsigned int blockDimZ, unsigned int sharedMemBytes, CUstream hStream,
                        void **kernelParams, void **extra)
{
    SOFT_ENTER();
    struct soft_shape shape = {
        {gridDimX, gridDimY, gridDimZ}, {blockDimX, blockDimY, blockDimZ}, sharedMemBytes};
    return soft_launch(
        &(struct soft_request){f, hStream, shape, .params = kernelParams, .extra = extra});
}

CUresult cuLaunchCooperativeKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY,
                                   unsigned int gridDimZ, unsigned int blockDimX,
                                   unsigned int blockDimY, unsigned int blockDimZ,
                                   unsigned int sharedMemBytes, CUstream hStream,
                                   void **kernelParams)
{
    SOFT_ENTER();
    struct soft_shape shape = {
        {gridDimX, gridDimY, gridDimZ}, {blockDimX, blockDimY, blockDimZ}, sharedMemBytes};
    return soft_launch(
        &(struct soft_request){f, hStream, shape, .cooperative = true, .params = kernelParams});
}

/* The event that an attribute wants recorded. Both kinds may fire as late as the kernel's end. */
static CUevent event_of(const CUlaunchAttribute *attribute)
{
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT)
        return attribute->value.programmaticEvent.event;
    return attribute->id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT
               ? attribute->value.launchCompletionEvent.event
               : NULL;
}

static CUresult apply(const CUlaunchAttribute *attribute, const struct soft_stream *stream,
                      struct soft_request *request)
{
    const CUlaunchAttributeValue *value = &attribute->value;
    switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
        request->cooperative = value->cooperative;
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_CLUSTER_DIMENSION:
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        return soft_cluster_set(&request->cluster, attribute->id, value);
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT:
    case CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT:
        return soft_event_check_for_launch(event_of(attribute), stream->context);
    case CU_LAUNCH_ATTRIBUTE_IGNORE: /* this and the rest are hints */
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
    case CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
    case CU_LAUNCH_ATTRIBUTE_NVLINK_UTIL_CENTRIC_SCHEDULING:
        return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_SYNCHRONIZATION_POLICY: /* only for streams */
        return CUDA_ERROR_INVALID_VALUE;
    default:
        return soft_set_stream_attribute(&(struct soft_stream_attributes){0}, attribute->id, value);
    }
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra)
{
    SOFT_ENTER();
    SOFT_REQUIRE(config && (config->attrs || !config->numAttrs));
    struct soft_stream *stream;
    SOFT_TRY(soft_stream_find(config->hStream, &stream));
    struct soft_request request = {.function = f,
                                   .stream = config->hStream,
                                   .shape = soft_shape_of(config),
                                   .params = kernelParams,
                                   .extra = extra,
                                   .attributes = config->attrs,
                                   .attribute_count = config->numAttrs};
    for (unsigned i = 0; i < config->numAttrs; i++)
        SOFT_TRY(apply(&config->attrs[i], stream, &request));
    SOFT_TRY(soft_launch(&request));
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (event_of(&config->attrs[i]))
            SOFT_TRY(soft_event_record(event_of(&config->attrs[i]), config->hStream));
    return CUDA_SUCCESS;
}
