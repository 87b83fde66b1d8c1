/* Libraries and their kernels. They have no context, and so no one host: the stub picks their ids,
 * which are the same on every host that comes to load them. */
#include "stub/cuda/api/library.h"

#include <stdlib.h>

#include "codec/base/log.h"
#include "codec/cuda/image.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/kernel_info.h"
#include "stub/cuda/api/kernel_table.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/image.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/memory/address_map.h"
#include "stub/cuda/multihost/library_replica.h"

struct vgpu_delayed_load {
    pthread_mutex_t lock; /* held while it loads */
    atomic_bool is_done;
    struct vgpu_image *image;
};

/* A kernel's lookup, which may go in one message with its library's load. */
struct lookup {
    struct vgpu_item *library, *kernel;
    CUresult found;
    vgpuKernelInfo described;
    unsigned total;
};

/* The only one that is served is the promise to preserve the image. */
static CUresult check_options(const struct vgpu_call *call, const CUlibraryOption *options,
                              unsigned count)
{
    if (count && !options)
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < count; i++) {
        if ((unsigned)options[i] >= CU_LIBRARY_NUM_OPTIONS)
            return CUDA_ERROR_INVALID_VALUE;
        if (options[i] != CU_LIBRARY_BINARY_IS_PRESERVED) {
            vgpu_log(VGPU_LOG_WARN, "%s: library option %d is not served", call->coder.name,
                     (int)options[i]);
            return CUDA_ERROR_NOT_SUPPORTED;
        }
    }
    return CUDA_SUCCESS;
}

static CUresult load_staged(struct vgpu_call *call, void *library, struct vgpu_jit *jit)
{
    struct vgpu_item *item = vgpu_item_create(call, VGPU_LIBRARY, 0);
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = vgpu_wait_cuLibraryLoadData(call, item->base.id, jit->count, jit->options,
                                                  &jit->info_log, &jit->error_log);
    vgpu_jit_unpack(jit);
    return vgpu_item_created(item, library, result);
}

/* `is_file` says that `source` is a path. */
static CUresult load(struct vgpu_call *call, CUlibrary *library, const void *source, bool is_file,
                     struct vgpu_jit *jit, bool is_preserved)
{
    struct vgpu_image *image = NULL;
    CUlibrary made = NULL;
    struct vgpu_load how = {load_staged, &made, jit, vgpu_has_several_hosts() ? &image : NULL,
                            is_preserved};
    VGPU_CUDA_TRY(vgpu_jit_pack(call, jit));
    VGPU_CUDA_TRY(is_file ? vgpu_image_load_file(call, source, how)
                          : vgpu_image_load(call, source, how));
    if (image)
        VGPU_CUDA_TRY(
            vgpu_replica_create(call, vgpu_item_find(VGPU_LIBRARY, vgpu_id_of(made)), image, jit));
    *library = made;
    return CUDA_SUCCESS;
}

/* A driver that loads lazily reads a fatbin that the program preserves only when it is needed, and
 * so reports its errors then. That is how the runtime loads everything. */
static bool may_delay(struct vgpu_call *call, const void *code, unsigned jit_count)
{
    return code && vgpu_image_unwrap(code) != code && !jit_count && !vgpu_process.settings.sync &&
           !vgpu_has_several_hosts() && !vgpu_host_is_lost(vgpu_call_host(call)) &&
           call->host->loading_mode == CU_MODULE_LAZY_LOADING;
}

static CUresult delay(struct vgpu_call *call, CUlibrary *library, const void *code)
{
    struct vgpu_item *item = vgpu_item_create(call, VGPU_LIBRARY, 0);
    if (!item)
        return CUDA_ERROR_OUT_OF_MEMORY;
    struct vgpu_delayed_load *delayed = item->library.delayed = malloc(sizeof *delayed);
    if (!delayed)
        return vgpu_item_created(item, library, CUDA_ERROR_OUT_OF_MEMORY);
    *delayed = (struct vgpu_delayed_load){.lock = PTHREAD_MUTEX_INITIALIZER};
    return vgpu_item_created(item, library, vgpu_image_refer(call, code, &delayed->image));
}

static CUresult load_for_lookup(struct vgpu_call *call, void *argument, struct vgpu_jit *jit)
{
    struct lookup *lookup = argument;
    uint64_t id = lookup->library->base.id;
    if (!lookup->kernel)
        return vgpu_wait_cuLibraryLoadData(call, id, 0, NULL, &jit->info_log, &jit->error_log);
    return vgpu_wait_vgpuLoadKernel(call, id, lookup->kernel->base.id, lookup->kernel->code.name,
                                    &lookup->found, &lookup->described, &lookup->total);
}

/* False if the host has the library already. */
static bool load_if_delayed(struct vgpu_call *call, struct lookup *lookup, CUresult *result)
{
    struct vgpu_delayed_load *delayed = lookup->library->library.delayed;
    if (!delayed || delayed->is_done)
        return false;
    vgpu_call_disable_cancelling(call);
    pthread_mutex_lock(&delayed->lock);
    bool loads = !delayed->is_done;
    if (loads) {
        struct vgpu_load how = {
            .staged = load_for_lookup, .out = lookup, .jit = &(struct vgpu_jit){0}};
        *result = vgpu_image_load_kept(call, delayed->image, how);
        delayed->is_done = *result == CUDA_SUCCESS;
    }
    pthread_mutex_unlock(&delayed->lock);
    return loads;
}

void vgpu_library_load_delayed(struct vgpu_call *call, struct vgpu_item *library)
{
    struct vgpu_call inner = vgpu_call_begin_inner(call);
    CUresult result = CUDA_SUCCESS;
    load_if_delayed(&inner, &(struct lookup){.library = library}, &result);
    vgpu_call_end_inner(call, &inner, result);
}

void vgpu_library_fini(struct vgpu_item *library)
{
    vgpu_kernel_table_fini(&library->library.kernels);
    vgpu_replica_destroy(library->library.replica);
    if (library->library.delayed)
        vgpu_image_destroy(library->library.delayed->image);
    free(library->library.delayed);
}

CUresult vgpu_cuLibraryLoadData(struct vgpu_call *call, CUlibrary *library, const void *code,
                                CUjit_option *jitOptions, void **jitOptionsValues,
                                unsigned int numJitOptions, CUlibraryOption *libraryOptions,
                                void **libraryOptionValues, unsigned int numLibraryOptions)
{
    if (!library)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_jit jit = {.count = numJitOptions, .keys = jitOptions, .values = jitOptionsValues};
    VGPU_CUDA_TRY(check_options(call, libraryOptions, numLibraryOptions));
    bool is_preserved = numLibraryOptions && libraryOptionValues && libraryOptionValues[0];
    return is_preserved && may_delay(call, code, numJitOptions)
               ? delay(call, library, code)
               : load(call, library, code, false, &jit, is_preserved);
}

CUresult vgpu_cuLibraryLoadFromFile(struct vgpu_call *call, CUlibrary *library,
                                    const char *fileName, CUjit_option *jitOptions,
                                    void **jitOptionsValues, unsigned int numJitOptions,
                                    CUlibraryOption *libraryOptions, void **libraryOptionValues,
                                    unsigned int numLibraryOptions)
{
    (void)libraryOptionValues;
    if (!library)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_jit jit = {.count = numJitOptions, .keys = jitOptions, .values = jitOptionsValues};
    VGPU_CUDA_TRY(check_options(call, libraryOptions, numLibraryOptions));
    return load(call, library, fileName, true, &jit, false);
}

CUresult vgpu_cuLibraryUnload(struct vgpu_call *call, CUlibrary library)
{
    const struct vgpu_item *item = vgpu_item_find(VGPU_LIBRARY, vgpu_id_of(library));
    if (item && item->library.delayed && !item->library.delayed->is_done)
        return vgpu_item_destroyed(library, CUDA_SUCCESS);
    if (item && item->library.replica)
        VGPU_CUDA_TRY(vgpu_replica_withdraw(call, item));
    VGPU_CUDA_TRY(vgpu_item_retire(call, vgpu_id_of(library)));
    /* The runtime unloads every library at exit, which the session's end is about to do anyway. */
    if (item && vgpu_process.is_exiting && !vgpu_context_may_owe_output(call->thread->current))
        return vgpu_item_destroyed(library, CUDA_SUCCESS);
    struct vgpu_send send = {.must_wait = !vgpu_release_may_be_posted(call)};
    return vgpu_item_destroyed(library, vgpu_post_cuLibraryUnload(call, library, send));
}

CUresult vgpu_cuLibraryGetGlobal(struct vgpu_call *call, CUdeviceptr *dptr, size_t *bytes,
                                 CUlibrary library, const char *name)
{
    CUdeviceptr address = 0;
    size_t size = 0;
    VGPU_CUDA_TRY(vgpu_cached_cuLibraryGetGlobal(call, &address, &size, library, name));
    return vgpu_memory_add_variable(call, vgpu_id_of(library), name,
                                    (struct vgpu_window){address, size}, dptr, bytes);
}

CUresult vgpu_cuLibraryGetManaged(struct vgpu_call *call, CUdeviceptr *dptr, size_t *bytes,
                                  CUlibrary library, const char *name)
{
    CUdeviceptr address = 0;
    size_t size = 0;
    VGPU_CUDA_TRY(vgpu_cached_cuLibraryGetManaged(call, &address, &size, library, name));
    VGPU_CUDA_TRY(vgpu_replica_no_further(call, library));
    return vgpu_memory_add_variable(call, vgpu_id_of(library), name,
                                    (struct vgpu_window){address, size}, dptr, bytes);
}

static CUresult ask_for_kernel(struct vgpu_call *call, struct vgpu_item *library, const char *name,
                               uint64_t *id)
{
    struct lookup lookup = {.library = library, .kernel = vgpu_kernel_create(call, library, name)};
    if (!lookup.kernel)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint32_t mark = vgpu_kernel_info_mark(call->host);
    CUresult result;
    if (!load_if_delayed(call, &lookup, &result))
        result = vgpu_wait_cuLibraryGetKernel(call, lookup.kernel->base.id,
                                              vgpu_handle_for(library->base.id), name,
                                              &lookup.described, &lookup.total);
    CUkernel made;
    VGPU_CUDA_TRY(vgpu_item_created(lookup.kernel, &made, result ? result : lookup.found));
    vgpu_kernel_info_adopt(call, made, &lookup.described, mark);
    /* If another thread was first, this one's id just lies unused until the library goes. */
    *id = vgpu_kernel_table_add(library, name, vgpu_id_of(made), lookup.total);
    return *id ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_cuLibraryGetKernel(struct vgpu_call *call, CUkernel *pKernel, CUlibrary library,
                                 const char *name)
{
    if (!pKernel || !name)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_item *item = vgpu_item_find(VGPU_LIBRARY, vgpu_id_of(library));
    if (!item)
        return CUDA_ERROR_INVALID_HANDLE;
    uint64_t id = vgpu_kernel_table_find(call, item, name);
    if (!id)
        VGPU_CUDA_TRY(ask_for_kernel(call, item, name, &id));
    return VGPU_ANSWER(pKernel, vgpu_handle_for(id));
}

CUresult vgpu_cuLibraryEnumerateKernels(struct vgpu_call *call, CUkernel *kernels,
                                        unsigned int numKernels, CUlibrary lib)
{
    if (!kernels)
        return CUDA_ERROR_INVALID_VALUE;
    const char *name = NULL;
    size_t left = 0;
    VGPU_CUDA_TRY(vgpu_wait_vgpuListKernels(call, lib, &name, &left));
    struct vgpu_item *item = vgpu_item_find(VGPU_LIBRARY, vgpu_id_of(lib));
    for (unsigned i = 0; item && i < numKernels && name && memchr(name, '\0', left); i++) {
        uint64_t id;
        VGPU_CUDA_TRY(vgpu_kernel_table_name(call, item, name, NULL, 0, &id));
        kernels[i] = vgpu_handle_for(id);
        left -= strlen(name) + 1;
        name += strlen(name) + 1;
    }
    return CUDA_SUCCESS;
}

/* The function that came with the kernel's description, if that is the current context's. */
static uint64_t known_function(const struct vgpu_call *call, CUkernel handle)
{
    uint64_t current = call->thread->current;
    const struct vgpu_item *kernel = vgpu_item_find(VGPU_KERNEL, vgpu_id_of(handle)),
                           *context = vgpu_item_find(VGPU_CONTEXT, current);
    if (!kernel || !context || !vgpu_context_is_sound(current) || vgpu_process.settings.sync)
        return 0;
    const struct vgpu_kernel_info *info =
        vgpu_kernel_info_known(kernel, &vgpu_process.devices[context->context.device]);
    const struct vgpu_item *function = info ? vgpu_item_find(VGPU_FUNCTION, info->function) : NULL;
    return function && function->base.context == current ? function->base.id : 0;
}

CUresult vgpu_cuKernelGetFunction(struct vgpu_call *call, CUfunction *pFunc, CUkernel kernel)
{
    uint64_t known = known_function(call, kernel);
    if (known)
        return VGPU_ANSWER(pFunc, vgpu_handle_for(known));
    vgpuKernelInfo described = {0};
    uint32_t mark = vgpu_kernel_info_mark(vgpu_call_host(call));
    VGPU_CUDA_TRY(vgpu_cached_cuKernelGetFunction(call, pFunc, kernel, &described));
    vgpu_kernel_info_adopt(call, pFunc ? *pFunc : NULL, &described, mark);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuKernelGetName(struct vgpu_call *call, const char **name, CUkernel hfunc)
{
    (void)call;
    const struct vgpu_item *kernel = vgpu_item_find(VGPU_KERNEL, vgpu_id_of(hfunc));
    if (!kernel)
        return hfunc ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE;
    return VGPU_ANSWER(name, kernel->code.name);
}

CUresult vgpu_cuKernelGetLibrary(struct vgpu_call *call, CUlibrary *pLib, CUkernel kernel)
{
    (void)call;
    const struct vgpu_item *item = vgpu_item_find(VGPU_KERNEL, vgpu_id_of(kernel));
    return item ? VGPU_ANSWER(pLib, vgpu_handle_for(item->base.parent)) : CUDA_ERROR_INVALID_HANDLE;
}
