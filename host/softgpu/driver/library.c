/* Libraries and their kernels. */
#include <stdlib.h>

#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/function.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/jit.h"
#include "host/softgpu/driver/stream.h"

#define ENTER_WITH(kind, type, object, handle)                                                     \
    SOFT_ENTER();                                                                                  \
    struct type *object = soft_handle_find((kind), (handle)); /* NOLINT(bugprone-macro-*) */       \
    SOFT_TRY((object) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE)
#define ENTER_LIBRARY(object, handle) ENTER_WITH(SOFT_LIBRARY, soft_library, object, handle)
#define ENTER_KERNEL(object, handle) ENTER_WITH(SOFT_KERNEL, soft_kernel, object, handle)

static void unload(struct soft_library *library)
{
    while (library->modules)
        soft_module_unload(library->modules);
    for (uint32_t i = 0; library->kernels && i < library->program->function_count; i++) {
        if (library->kernels[i])
            soft_handle_close(SOFT_KERNEL, library->kernels[i]->handle);
        free(library->kernels[i]);
    }
    if (library->common)
        soft_module_unload(library->common);
    soft_handle_close(SOFT_LIBRARY, library->handle);
    ptx_program_drop(library->program);
    free(library->kernels);
    free(library);
}

static CUresult load(CUlibrary *handle, struct soft_source source, const CUlibraryOption *options,
                     unsigned count)
{
    SOFT_REQUIRE(handle && (!count || options));
    for (unsigned i = 0; i < count; i++)
        SOFT_REQUIRE(options[i] < CU_LIBRARY_NUM_OPTIONS);
    if (soft_is_strict(SOFT_WAITS))
        soft_synchronize_implicitly(NULL);
    struct ptx_program *program;
    SOFT_TRY(soft_compile(&source, &program));
    struct soft_library *library = malloc(sizeof *library);
    if (!library) {
        ptx_program_drop(program);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *library = (struct soft_library){
        .handle = soft_handle_open(SOFT_LIBRARY, library),
        .program = program,
        .kernels = calloc(program->function_count + 1U, sizeof *library->kernels),
    };
    if (!library->handle || !library->kernels ||
        soft_module_create(NULL, program, NULL, &library->common) != CUDA_SUCCESS) {
        unload(library);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *handle = library->handle;
    return CUDA_SUCCESS;
}

static CUresult module_in(struct soft_library *library, const struct soft_context *context,
                          struct soft_module **module)
{
    for (*module = library->modules; *module; *module = (*module)->next_in_library)
        if ((*module)->owner.id == context->owner.id)
            return CUDA_SUCCESS;
    SOFT_TRY(soft_module_create(context, library->program, library->common, module));
    (*module)->library = library;
    (*module)->next_in_library = library->modules;
    library->modules = *module;
    return CUDA_SUCCESS;
}

static CUresult current_module(struct soft_library *library, struct soft_module **module)
{
    struct soft_context *context;
    SOFT_TRY(soft_context_find(NULL, &context));
    return module_in(library, context, module);
}

static CUresult kernel_at(struct soft_library *library, uint32_t index, CUkernel *handle)
{
    if (!library->kernels[index]) {
        struct soft_kernel *made = malloc(sizeof *made);
        CUkernel opened = soft_handle_open(SOFT_KERNEL, made);
        if (!made || !opened) {
            free(made);
            return CUDA_ERROR_OUT_OF_MEMORY;
        }
        *made = (struct soft_kernel){.handle = opened, .library = library, .index = index};
        library->kernels[index] = made;
    }
    *handle = library->kernels[index]->handle;
    return CUDA_SUCCESS;
}

CUresult soft_kernel_function(const struct soft_kernel *kernel, const struct soft_context *context,
                              struct soft_function **function)
{
    struct soft_module *module;
    SOFT_TRY(module_in(kernel->library, context, &module));
    return soft_module_function(module, kernel->index, function);
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *jitOptions,
                           void **jitOptionsValues, unsigned int numJitOptions,
                           CUlibraryOption *libraryOptions, void **libraryOptionValues,
                           unsigned int numLibraryOptions)
{
    SOFT_ENTER();
    struct soft_source source = {code, NULL, numJitOptions, jitOptions, jitOptionsValues};
    (void)libraryOptionValues;
    return load(library, source, libraryOptions, numLibraryOptions);
}

CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *fileName, CUjit_option *jitOptions,
                               void **jitOptionsValues, unsigned int numJitOptions,
                               CUlibraryOption *libraryOptions, void **libraryOptionValues,
                               unsigned int numLibraryOptions)
{
    SOFT_ENTER();
    struct soft_source source = {NULL, fileName, numJitOptions, jitOptions, jitOptionsValues};
    (void)libraryOptionValues;
    return load(library, source, libraryOptions, numLibraryOptions);
}

CUresult cuLibraryUnload(CUlibrary library)
{
    ENTER_LIBRARY(found, library);
    unload(found);
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *pKernel, CUlibrary library, const char *name)
{
    ENTER_LIBRARY(found, library);
    SOFT_REQUIRE(pKernel && name);
    uint32_t index;
    return ptx_find_kernel(found->program, name, &index) ? kernel_at(found, index, pKernel)
                                                         : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLibraryGetKernelCount(unsigned int *count, CUlibrary lib)
{
    ENTER_LIBRARY(found, lib);
    SOFT_REQUIRE(count);
    *count = found->program->kernel_count;
    return CUDA_SUCCESS;
}

CUresult cuLibraryEnumerateKernels(CUkernel *kernels, unsigned int numKernels, CUlibrary lib)
{
    ENTER_LIBRARY(found, lib);
    SOFT_REQUIRE(kernels);
    for (uint32_t i = 0, count = 0; i < found->program->function_count && count < numKernels; i++)
        if (soft_is_kernel(found->program, i))
            SOFT_TRY(kernel_at(found, i, &kernels[count++]));
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetModule(CUmodule *pMod, CUlibrary library)
{
    ENTER_LIBRARY(found, library);
    SOFT_REQUIRE(pMod);
    struct soft_module *module;
    SOFT_TRY(current_module(found, &module));
    *pMod = module->handle;
    return CUDA_SUCCESS;
}

CUresult cuLibraryGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUlibrary library, const char *name)
{
    ENTER_LIBRARY(found, library);
    struct soft_module *module;
    SOFT_TRY(current_module(found, &module));
    return soft_module_global(module, name, dptr, bytes);
}

CUresult cuLibraryGetManaged(CUdeviceptr *dptr, size_t *bytes, CUlibrary library, const char *name)
{
    ENTER_LIBRARY(found, library);
    SOFT_REQUIRE(name && (dptr || bytes));
    uint32_t index;
    if (!ptx_find_variable(found->program, name, PTX_DATA, &index) ||
        !found->program->variables[index].managed)
        return CUDA_ERROR_NOT_FOUND;
    return soft_module_global(found->common, name, dptr, bytes);
}

/* A library that has unified functions does not load. */
CUresult cuLibraryGetUnifiedFunction(void **fptr, CUlibrary library, const char *symbol)
{
    ENTER_LIBRARY(found, library);
    SOFT_REQUIRE(fptr && symbol);
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuKernelGetFunction(CUfunction *pFunc, CUkernel kernel)
{
    ENTER_KERNEL(found, kernel);
    SOFT_REQUIRE(pFunc);
    struct soft_context *context;
    struct soft_function *function;
    SOFT_TRY(soft_context_find(NULL, &context));
    SOFT_TRY(soft_link(found->library->program, found->index));
    SOFT_TRY(soft_kernel_function(found, context, &function));
    *pFunc = function->handle;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetLibrary(CUlibrary *pLib, CUkernel kernel)
{
    ENTER_KERNEL(found, kernel);
    SOFT_REQUIRE(pLib);
    *pLib = found->library->handle;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetName(const char **name, CUkernel hfunc)
{
    SOFT_ENTER();
    SOFT_REQUIRE(name && hfunc);
    const struct soft_kernel *found = soft_handle_find(SOFT_KERNEL, hfunc);
    if (!found)
        return CUDA_ERROR_INVALID_HANDLE;
    *name = found->library->program->functions[found->index].name;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t paramIndex, size_t *paramOffset,
                              size_t *paramSize)
{
    ENTER_KERNEL(found, kernel);
    SOFT_TRY(soft_context_find(NULL, &(struct soft_context *){NULL}));
    return soft_param_info(&found->library->program->functions[found->index], paramIndex,
                           paramOffset, paramSize);
}

CUresult cuKernelGetParamCount(CUkernel kernel, size_t *paramCount)
{
    ENTER_KERNEL(found, kernel);
    SOFT_REQUIRE(paramCount);
    *paramCount = found->library->program->functions[found->index].formal_count;
    return CUDA_SUCCESS;
}

static CUresult view_kernel(struct soft_kernel *kernel, CUdevice device, struct soft_view *view)
{
    SOFT_TRY(soft_check_device(device));
    struct ptx_program *program = kernel->library->program;
    *view = (struct soft_view){program, &program->functions[kernel->index],
                               &kernel->tunings[device], NULL};
    return soft_link(program, kernel->index);
}

CUresult cuKernelGetAttribute(int *pi, CUfunction_attribute attrib, CUkernel kernel, CUdevice dev)
{
    ENTER_KERNEL(found, kernel);
    struct soft_view view;
    SOFT_TRY(view_kernel(found, dev, &view));
    return soft_get_attribute(&view, attrib, pi);
}

CUresult cuKernelSetAttribute(CUfunction_attribute attrib, int val, CUkernel kernel, CUdevice dev)
{
    ENTER_KERNEL(found, kernel);
    struct soft_view view;
    SOFT_TRY(view_kernel(found, dev, &view));
    return soft_set_attribute(&view, attrib, val);
}

CUresult cuKernelSetCacheConfig(CUkernel kernel, CUfunc_cache config, CUdevice dev)
{
    ENTER_KERNEL(found, kernel);
    SOFT_TRY(soft_check_device(dev));
    SOFT_REQUIRE(config <= CU_FUNC_CACHE_PREFER_EQUAL);
    return CUDA_SUCCESS;
}
