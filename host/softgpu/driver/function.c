#include "host/softgpu/driver/function.h"

#include <stdlib.h>

#include "host/softgpu/driver/cluster.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/stream.h"
#include "host/softgpu/driver/strict.h"

enum {
    /* PTX has no fixed number of registers. This many never limits a block. */
    REGISTERS = 32,
    CARVEOUT_MAX = 100,
};

CUresult soft_link(struct ptx_program *program, uint32_t index)
{
    if (program->functions[index].kernel)
        return CUDA_SUCCESS;
    struct vgpu_error error;
    CUresult result = ptx_link(program, index, &error);
    struct ptx_function *function = &program->functions[index];
    if (result == CUDA_ERROR_NOT_SUPPORTED && soft_settings.is_dry_run) {
        function->is_skipped = true;
        function->kernel = calloc(1, sizeof *function->kernel);
        return function->kernel ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
    }
    return result == CUDA_SUCCESS ? result : soft_refuse(result, "%s", error.text);
}

CUresult soft_function_find(CUfunction handle, struct soft_function **function)
{
    *function = soft_handle_find(SOFT_FUNCTION, handle);
    return *function ? soft_sticky_fault() : CUDA_ERROR_INVALID_HANDLE;
}

CUresult soft_function_or_kernel(CUfunction handle, const struct soft_context *context,
                                 struct soft_function **function)
{
    const struct soft_kernel *kernel = soft_handle_find(SOFT_KERNEL, handle);
    return kernel ? soft_kernel_function(kernel, context, function)
                  : soft_function_find(handle, function);
}

CUresult soft_view_function(struct soft_function *function, struct soft_view *view)
{
    const struct soft_module *module = function->module;
    const struct soft_kernel *kernel =
        module->library ? module->library->kernels[function->index] : NULL;
    *view = (struct soft_view){module->program, &module->program->functions[function->index],
                               &function->tuning,
                               kernel ? &kernel->tunings[module->owner.device] : NULL};
    return soft_link(module->program, function->index);
}

static int tuned(const struct soft_view *view, CUfunction_attribute attribute, int otherwise)
{
    if (view->own->set >> attribute & 1)
        return view->own->values[attribute];
    if (view->inherited && view->inherited->set >> attribute & 1)
        return view->inherited->values[attribute];
    return otherwise;
}

uint32_t soft_max_threads(const struct soft_view *view)
{
    uint32_t most = view->function->max_threads;
    uint32_t fit = soft_resident_warps(view) * PTX_WARP_SIZE;
    if (!most || most > SOFT_THREADS_PER_BLOCK)
        most = SOFT_THREADS_PER_BLOCK;
    return most < fit ? most : fit;
}

uint32_t soft_max_dynamic_shared(const struct soft_view *view)
{
    return (uint32_t)tuned(view, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                           SOFT_SHARED_DEFAULT - (int)view->function->kernel->static_shared);
}

uint32_t soft_attribute(const struct soft_view *view, CUfunction_attribute attribute)
{
    const struct ptx_function *function = view->function;
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        return soft_max_threads(view);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
        return function->kernel->static_shared;
    case CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES:
        return (uint32_t)view->program->const_bytes;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
        return function->kernel->local_bytes + function->machine_stack;
    case CU_FUNC_ATTRIBUTE_NUM_REGS:
        if (function->machine_registers)
            return function->machine_registers;
        return function->max_registers && function->max_registers < REGISTERS
                   ? function->max_registers
                   : REGISTERS;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION:
        return view->program->target;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION:
        return function->machine_registers ? view->program->target : soft_settings.model.arch;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        return soft_max_dynamic_shared(view);
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        return (uint32_t)tuned(view, attribute, CU_SHAREDMEM_CARVEOUT_DEFAULT);
    case CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET:
        return function->needs_cluster;
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
        return (uint32_t)tuned(
            view, attribute,
            (int)function->required_cluster[attribute - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH]);
    default:
        return (uint32_t)tuned(view, attribute, 0);
    }
}

CUresult soft_get_attribute(const struct soft_view *view, CUfunction_attribute attribute,
                            int *value)
{
    SOFT_REQUIRE(value && attribute < CU_FUNC_ATTRIBUTE_MAX);
    *value = (int)soft_attribute(view, attribute);
    return CUDA_SUCCESS;
}

CUresult soft_set_attribute(const struct soft_view *view, CUfunction_attribute attribute, int value)
{
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        SOFT_REQUIRE((uint32_t)value <= soft_block_shared_max(&soft_settings.model) -
                                            view->function->kernel->static_shared);
    else if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        SOFT_REQUIRE(value >= CU_SHAREDMEM_CARVEOUT_DEFAULT && value <= CARVEOUT_MAX);
    else if (attribute > CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET &&
             attribute <= CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE)
        SOFT_TRY(soft_cluster_check_attribute(view, attribute, value));
    else
        return CUDA_ERROR_INVALID_VALUE;
    view->own->set |= 1U << attribute;
    view->own->values[attribute] = value;
    return CUDA_SUCCESS;
}

CUresult soft_param_info(const struct ptx_function *function, size_t index, size_t *offset,
                         size_t *size)
{
    SOFT_REQUIRE(offset && index < function->formal_count);
    *offset = function->params[index].offset;
    if (size)
        *size = function->params[index].size;
    return CUDA_SUCCESS;
}

static CUresult find_view(CUfunction handle, struct soft_view *view)
{
    struct soft_function *function;
    SOFT_TRY(soft_function_find(handle, &function));
    return soft_view_function(function, view);
}

/* For what is known without decoding the function. */
static CUresult find_header(CUfunction handle, const struct ptx_function **header)
{
    struct soft_function *function;
    SOFT_TRY(soft_function_find(handle, &function));
    *header = &function->module->program->functions[function->index];
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc)
{
    SOFT_ENTER();
    struct soft_view view;
    SOFT_TRY(find_view(hfunc, &view));
    return soft_get_attribute(&view, attrib, pi);
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value)
{
    SOFT_ENTER();
    struct soft_view view;
    SOFT_TRY(find_view(hfunc, &view));
    return soft_set_attribute(&view, attrib, value);
}

/* This and the next are preferences, which the driver is free to ignore. */
CUresult cuFuncSetCacheConfig(CUfunction hfunc, CUfunc_cache config)
{
    SOFT_ENTER();
    struct soft_function *function;
    SOFT_TRY(soft_function_find(hfunc, &function));
    SOFT_REQUIRE(config <= CU_FUNC_CACHE_PREFER_EQUAL);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetSharedMemConfig(CUfunction hfunc, CUsharedconfig config)
{
    SOFT_ENTER();
    struct soft_function *function;
    SOFT_TRY(soft_function_find(hfunc, &function));
    SOFT_REQUIRE(config <= CU_SHARED_MEM_CONFIG_EIGHT_BYTE_BANK_SIZE);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetModule(CUmodule *hmod, CUfunction hfunc)
{
    SOFT_ENTER();
    struct soft_function *function;
    SOFT_TRY(soft_function_find(hfunc, &function));
    SOFT_REQUIRE(hmod);
    *hmod = function->module->handle;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction hfunc)
{
    SOFT_ENTER();
    SOFT_REQUIRE(name && hfunc);
    const struct ptx_function *header;
    SOFT_TRY(find_header(hfunc, &header));
    *name = header->name;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetParamInfo(CUfunction func, size_t paramIndex, size_t *paramOffset,
                            size_t *paramSize)
{
    SOFT_ENTER();
    const struct ptx_function *header;
    SOFT_TRY(find_header(func, &header));
    return soft_param_info(header, paramIndex, paramOffset, paramSize);
}

CUresult cuFuncGetParamCount(CUfunction func, size_t *paramCount)
{
    SOFT_ENTER();
    const struct ptx_function *header;
    SOFT_TRY(find_header(func, &header));
    SOFT_REQUIRE(paramCount);
    *paramCount = header->formal_count;
    return CUDA_SUCCESS;
}

CUresult cuFuncIsLoaded(CUfunctionLoadingState *state, CUfunction function)
{
    SOFT_ENTER();
    const struct ptx_function *header;
    SOFT_TRY(find_header(function, &header));
    SOFT_REQUIRE(state);
    *state = header->kernel ? CU_FUNCTION_LOADING_STATE_LOADED : CU_FUNCTION_LOADING_STATE_UNLOADED;
    return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function)
{
    SOFT_ENTER();
    struct soft_function *found;
    struct soft_view view;
    SOFT_TRY(soft_function_find(function, &found));
    SOFT_TRY(soft_view_function(found, &view));
    if (!soft_is_strict(SOFT_WAITS) || found->is_loaded)
        return CUDA_SUCCESS;
    found->is_loaded = true;
    struct soft_context *context;
    SOFT_TRY(soft_context_find(NULL, &context));
    return soft_synchronize_implicitly(context);
}
