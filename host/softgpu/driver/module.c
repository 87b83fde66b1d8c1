#include "host/softgpu/driver/module.h"

#include <stdlib.h>
#include <string.h>

#include "host/softgpu/driver/function.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/jit.h"
#include "host/softgpu/driver/reference.h"
#include "host/softgpu/driver/stream.h"

void soft_module_drop(struct soft_module *module)
{
    if (--module->references)
        return;
    for (uint32_t i = 0; module->region_ids && i < module->program->variable_count; i++)
        if (module->region_ids[i])
            soft_region_remove(module->addresses[i], module->region_ids[i]);
    if (module->common)
        soft_module_drop(module->common);
    ptx_program_drop(module->program);
    free(module->addresses);
    free(module->region_ids);
    free(module->functions);
    free(module);
}

void soft_module_unload(struct soft_module *module)
{
    for (uint32_t i = 0; module->functions && i < module->program->function_count; i++) {
        struct soft_function *function = module->functions[i];
        if (!function)
            continue;
        soft_handle_close(SOFT_FUNCTION, function->handle);
        free(function->legacy);
        free(function);
    }
    if (module->library) {
        struct soft_module **link = &module->library->modules;
        while (*link != module)
            link = &(*link)->next_in_library;
        *link = module->next_in_library;
    }
    soft_references_unload(module->handle);
    soft_handle_close(SOFT_MODULE, module->handle);
    soft_module_drop(module);
}

void soft_modules_forget(uint64_t context_id)
{
    uint32_t cursor = 0;
    for (struct soft_module *module; (module = soft_handle_next(SOFT_MODULE, &cursor));)
        if (module->owner.id == context_id)
            soft_module_unload(module);
}

/* A shared variable's pointers to unshared ones are filled in by the first context to come. */
static void initialize(const struct soft_module *module, uint32_t index)
{
    const struct ptx_variable *variable = &module->program->variables[index];
    uint8_t *bytes = soft_pointer(module->addresses[index]);
    bool own = !module->common || module->region_ids[index];
    if (!bytes)
        return;
    if (own && variable->initial_size)
        memcpy(bytes, variable->initial, variable->initial_size);
    for (uint32_t i = 0; i < variable->relocation_count; i++) {
        const struct ptx_relocation *relocation = &variable->relocations[i];
        if (!own &&
            (module->common->references > 2 || module->common->addresses[relocation->variable]))
            continue;
        uint64_t value =
            (module->addresses[relocation->variable] + relocation->addend) >> relocation->shift;
        memcpy(bytes + relocation->offset, &value, relocation->size);
    }
}

/* Each variable is a region of its own, so that running off its end faults. */
static CUresult place_variables(struct soft_module *module)
{
    const struct ptx_program *program = module->program;
    for (uint32_t i = 0; i < program->variable_count; i++) {
        const struct ptx_variable *variable = &program->variables[i];
        if (variable->managed && module->common)
            module->addresses[i] = module->common->addresses[i];
        if (variable->managed ? module->common != NULL : !module->owner.handle)
            continue;
        struct soft_region region = {.size = variable->size ? variable->size : 1,
                                     .kind = variable->managed ? SOFT_MANAGED : SOFT_VARIABLE,
                                     .variable = true,
                                     .owner = module->owner,
                                     .read_only = variable->space == PTX_CONST};
        if (variable->reference) {
            region.size = sizeof(struct soft_texels);
            region.is_reference = region.read_only = true;
        }
        SOFT_TRY(soft_region_add(&region, true));
        module->addresses[i] = region.base;
        module->region_ids[i] = region.id;
    }
    for (uint32_t i = 0; i < program->variable_count; i++)
        initialize(module, i);
    return CUDA_SUCCESS;
}

CUresult soft_module_create(const struct soft_context *context, struct ptx_program *program,
                            struct soft_module *common, struct soft_module **module)
{
    struct soft_module *made = malloc(sizeof *made);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *made = (struct soft_module){
        .references = 1,
        .handle = soft_handle_open(SOFT_MODULE, made),
        .owner = context ? context->owner : (struct soft_owner){0},
        .common = common,
        .program = ptx_program_hold(program),
        .addresses = calloc(program->variable_count + 1U, sizeof *made->addresses),
        .region_ids = calloc(program->variable_count + 1U, sizeof *made->region_ids),
        .functions = calloc(program->function_count + 1U, sizeof *made->functions),
    };
    if (common)
        common->references++;
    bool whole = made->handle && made->addresses && made->region_ids && made->functions;
    CUresult result = whole ? place_variables(made) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result == CUDA_SUCCESS)
        *module = made;
    else
        soft_module_unload(made);
    return result;
}

CUresult soft_module_function(struct soft_module *module, uint32_t index,
                              struct soft_function **function)
{
    if (!module->functions[index]) {
        struct soft_function *made = malloc(sizeof *made);
        CUfunction handle = soft_handle_open(SOFT_FUNCTION, made);
        if (!made || !handle) {
            free(made);
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        *made = (struct soft_function){.handle = handle, .module = module, .index = index};
        module->functions[index] = made;
    }
    *function = module->functions[index];
    return CUDA_SUCCESS;
}

CUresult soft_module_global(const struct soft_module *module, const char *name,
                            CUdeviceptr *pointer, size_t *size)
{
    SOFT_REQUIRE(name && (pointer || size));
    uint32_t index;
    if (!ptx_find_variable(module->program, name, PTX_DATA, &index))
        return CUDA_ERROR_NOT_FOUND;
    if (pointer)
        *pointer = module->addresses[index];
    if (size)
        *size = module->program->variables[index].size;
    return CUDA_SUCCESS;
}

static CUresult load(CUmodule *handle, struct soft_source source)
{
    struct soft_context *context;
    SOFT_TRY(soft_context_find(NULL, &context));
    SOFT_REQUIRE(handle);
    if (soft_is_strict(SOFT_WAITS))
        SOFT_TRY(soft_synchronize_implicitly(context));
    struct ptx_program *program;
    SOFT_TRY(soft_compile(&source, &program));
    struct soft_module *module;
    CUresult result = soft_context_find(NULL, &context);
    if (result == CUDA_SUCCESS)
        result = soft_module_create(context, program, NULL, &module);
    if (result == CUDA_SUCCESS)
        *handle = module->handle;
    ptx_program_drop(program);
    return result;
}

CUresult cuModuleLoad(CUmodule *module, const char *fname)
{
    SOFT_ENTER();
    return load(module, (struct soft_source){.path = fname});
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SOFT_ENTER();
    return load(module, (struct soft_source){.image = image});
}

CUresult cuModuleLoadFatBinary(CUmodule *module, const void *fatCubin)
{
    SOFT_ENTER();
    return load(module, (struct soft_source){.image = fatCubin});
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int numOptions,
                            CUjit_option *options, void **optionValues)
{
    SOFT_ENTER();
    return load(module, (struct soft_source){image, NULL, numOptions, options, optionValues});
}

static CUresult find_module(CUmodule handle, struct soft_module **module)
{
    *module = soft_handle_find(SOFT_MODULE, handle);
    return *module ? soft_sticky_fault() : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleUnload(CUmodule hmod)
{
    SOFT_ENTER();
    struct soft_module *module;
    SOFT_TRY(find_module(hmod, &module));
    if (module->library)
        return CUDA_ERROR_NOT_PERMITTED;
    soft_module_unload(module);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode *mode)
{
    SOFT_ENTER();
    SOFT_REQUIRE(mode);
    *mode = CU_MODULE_LAZY_LOADING;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    SOFT_ENTER();
    struct soft_module *module;
    SOFT_TRY(find_module(hmod, &module));
    SOFT_REQUIRE(hfunc && name);
    uint32_t index;
    if (!ptx_find_kernel(module->program, name, &index))
        return CUDA_ERROR_NOT_FOUND;
    struct soft_function *function;
    SOFT_TRY(soft_link(module->program, index));
    SOFT_TRY(soft_module_function(module, index, &function));
    *hfunc = function->handle;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunctionCount(unsigned int *count, CUmodule mod)
{
    SOFT_ENTER();
    struct soft_module *module;
    SOFT_TRY(find_module(mod, &module));
    SOFT_REQUIRE(count);
    *count = module->program->kernel_count;
    return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned int numFunctions, CUmodule mod)
{
    SOFT_ENTER();
    struct soft_module *module;
    SOFT_TRY(find_module(mod, &module));
    SOFT_REQUIRE(functions);
    for (uint32_t i = 0, count = 0; i < module->program->function_count && count < numFunctions;
         i++) {
        if (!soft_is_kernel(module->program, i))
            continue;
        struct soft_function *function;
        SOFT_TRY(soft_module_function(module, i, &function));
        functions[count++] = function->handle;
    }
    return CUDA_SUCCESS;
}

CUresult cuModuleGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUmodule hmod, const char *name)
{
    SOFT_ENTER();
    struct soft_module *module;
    SOFT_TRY(find_module(hmod, &module));
    return soft_module_global(module, name, dptr, bytes);
}
