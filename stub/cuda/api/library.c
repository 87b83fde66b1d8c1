/* Libraries and their kernels. They have no context, and so no one host: the stub picks their ids,
 * which are the same on every host that comes to load them. */
#include <search.h>
#include <stdlib.h>

#include "codec/base/log.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/kernel_info.h"
#include "stub/cuda/core/image.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/memory/address_map.h"
#include "stub/cuda/multihost/library_replica.h"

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
    return load(call, library, code, false, &jit, is_preserved);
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
    if (item && item->library.replica)
        VGPU_CUDA_TRY(vgpu_replica_withdraw(call, item));
    VGPU_CUDA_TRY(vgpu_item_retire(call, vgpu_id_of(library)));
    return vgpu_item_destroyed(library, vgpu_wait_cuLibraryUnload(call, library));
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

static int by_name(const void *left, const void *right)
{
    const struct vgpu_item *a = left, *b = right;
    return strcmp(a->code.name, b->code.name);
}

/* The library's kernel of that name, which `kernel` becomes if there is none and `adds`. */
static uint64_t intern(struct vgpu_item *library, struct vgpu_item *kernel, bool adds)
{
    pthread_mutex_lock(&vgpu_items.lock);
    struct vgpu_item **node = adds ? tsearch(kernel, &library->library.kernels, by_name)
                                   : tfind(kernel, &library->library.kernels, by_name);
    uint64_t id = node ? (*node)->base.id : 0;
    pthread_mutex_unlock(&vgpu_items.lock);
    return id;
}

/* One name always gives one handle. A kernel that `exists` for certain needs no round trip. */
static CUresult find_kernel(struct vgpu_call *call, CUkernel *out, CUlibrary handle,
                            const char *name, bool exists)
{
    struct vgpu_item *library = vgpu_item_find(VGPU_LIBRARY, vgpu_id_of(handle));
    if (!library)
        return CUDA_ERROR_INVALID_HANDLE;
    uint64_t id = intern(library, &(struct vgpu_item){.code.name = (char *)name}, false);
    if (!id) {
        struct vgpu_item *kernel = vgpu_item_create(call, VGPU_KERNEL, library->base.id);
        if (!kernel)
            return CUDA_ERROR_OUT_OF_MEMORY;
        kernel->code.name = strdup(name);
        vgpuKernelInfo described = {0};
        uint32_t epoch = vgpu_call_host(call)->cache.epoch;
        kernel->code.hosts = 1U << call->host->index;
        CUresult result = !kernel->code.name ? CUDA_ERROR_OUT_OF_MEMORY
                          : exists ? vgpu_post_vgpuNameKernel(call, kernel->base.id, handle, name)
                                   : vgpu_wait_cuLibraryGetKernel(call, kernel->base.id, handle,
                                                                  name, &described);
        CUkernel made;
        VGPU_CUDA_TRY(vgpu_item_created(kernel, &made, result));
        vgpu_kernel_info_adopt(call, made, &described, epoch);
        /* If another thread was first, this one's id just lies unused until the library goes. */
        id = intern(library, kernel, true);
    }
    *out = vgpu_handle_for(id);
    return id ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult vgpu_cuLibraryGetKernel(struct vgpu_call *call, CUkernel *pKernel, CUlibrary library,
                                 const char *name)
{
    if (!pKernel || !name)
        return CUDA_ERROR_INVALID_VALUE;
    return find_kernel(call, pKernel, library, name, false);
}

CUresult vgpu_cuLibraryEnumerateKernels(struct vgpu_call *call, CUkernel *kernels,
                                        unsigned int numKernels, CUlibrary lib)
{
    if (!kernels)
        return CUDA_ERROR_INVALID_VALUE;
    const char *name = NULL;
    size_t left = 0;
    VGPU_CUDA_TRY(vgpu_wait_vgpuListKernels(call, lib, &name, &left));
    for (unsigned i = 0; i < numKernels && name && memchr(name, '\0', left); i++) {
        VGPU_CUDA_TRY(find_kernel(call, &kernels[i], lib, name, true));
        left -= strlen(name) + 1;
        name += strlen(name) + 1;
    }
    return CUDA_SUCCESS;
}

CUresult vgpu_cuKernelGetFunction(struct vgpu_call *call, CUfunction *pFunc, CUkernel kernel)
{
    vgpuKernelInfo described = {0};
    uint32_t epoch = vgpu_call_host(call)->cache.epoch;
    VGPU_CUDA_TRY(vgpu_cached_cuKernelGetFunction(call, pFunc, kernel, &described));
    vgpu_kernel_info_adopt(call, pFunc ? *pFunc : NULL, &described, epoch);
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
