/* Modules, and the functions in them. The worker picks their ids. */
#include <stdlib.h>

#include "proto/stub_bodies.h"
#include "stub/cuda/api/kernel_info.h"
#include "stub/cuda/api/kernel_table.h"
#include "stub/cuda/core/context_state.h"
#include "stub/cuda/core/image.h"
#include "stub/cuda/memory/address_map.h"

static CUresult load_staged(struct vgpu_call *call, void *module, struct vgpu_jit *jit)
{
    CUmodule loaded = NULL;
    CUresult result = vgpu_wait_cuModuleLoadDataEx(call, &loaded, jit->count, jit->options,
                                                   &jit->info_log, &jit->error_log);
    vgpu_jit_unpack(jit);
    if (result == CUDA_SUCCESS)
        *(CUmodule *)module = loaded;
    return result;
}

CUresult vgpu_cuModuleLoadDataEx(struct vgpu_call *call, CUmodule *module, const void *image,
                                 unsigned int numOptions, CUjit_option *options,
                                 void **optionValues)
{
    if (!module)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_jit jit = {.count = numOptions, .keys = options, .values = optionValues};
    VGPU_CUDA_TRY(vgpu_jit_pack(call, &jit));
    return vgpu_image_load(call, image,
                           (struct vgpu_load){.staged = load_staged, .out = module, .jit = &jit});
}

CUresult vgpu_cuModuleLoadData(struct vgpu_call *call, CUmodule *module, const void *image)
{
    return vgpu_cuModuleLoadDataEx(call, module, image, 0, NULL, NULL);
}

CUresult vgpu_cuModuleLoadFatBinary(struct vgpu_call *call, CUmodule *module, const void *fatCubin)
{
    return vgpu_cuModuleLoadDataEx(call, module, fatCubin, 0, NULL, NULL);
}

CUresult vgpu_cuModuleLoad(struct vgpu_call *call, CUmodule *module, const char *fname)
{
    if (!module)
        return CUDA_ERROR_INVALID_VALUE;
    struct vgpu_jit jit = {0};
    return vgpu_image_load_file(
        call, fname, (struct vgpu_load){.staged = load_staged, .out = module, .jit = &jit});
}

CUresult vgpu_cuModuleUnload(struct vgpu_call *call, CUmodule hmod)
{
    VGPU_CUDA_TRY(vgpu_item_retire(call, vgpu_id_of(hmod)));
    /* The driver refuses to unload a library's module. */
    const struct vgpu_item *item = vgpu_item_find(VGPU_MODULE, vgpu_id_of(hmod));
    struct vgpu_send send = {.must_wait = !item || item->base.parent ||
                                          !vgpu_context_is_sound(call->thread->current) ||
                                          !vgpu_release_may_be_posted(call)};
    return vgpu_item_destroyed(hmod, vgpu_post_cuModuleUnload(call, hmod, send));
}

CUresult vgpu_cuModuleGetFunction(struct vgpu_call *call, CUfunction *hfunc, CUmodule hmod,
                                  const char *name)
{
    struct vgpu_item *module = vgpu_item_find(VGPU_MODULE, vgpu_id_of(hmod));
    bool may_know = module && name && hfunc && !vgpu_process.settings.sync &&
                    vgpu_context_is_sound(module->base.context);
    uint64_t id = may_know ? vgpu_kernel_table_find(call, module, name) : 0;
    if (id)
        return VGPU_ANSWER(hfunc, vgpu_handle_for(id));
    vgpuKernelInfo described = {0};
    unsigned total = 0;
    uint32_t mark = vgpu_kernel_info_mark(vgpu_call_host(call));
    VGPU_CUDA_TRY(vgpu_wait_cuModuleGetFunction(call, hfunc, hmod, name, &described, &total));
    vgpu_kernel_info_adopt(call, hfunc ? *hfunc : NULL, &described, mark);
    if (may_know)
        vgpu_kernel_table_add(module, name, vgpu_id_of(*hfunc), total);
    return CUDA_SUCCESS;
}

CUresult vgpu_cuModuleGetLoadingMode(struct vgpu_call *call, CUmoduleLoadingMode *mode)
{
    return VGPU_ANSWER(mode, (CUmoduleLoadingMode)vgpu_call_host(call)->loading_mode);
}

CUresult vgpu_cuModuleGetGlobal(struct vgpu_call *call, CUdeviceptr *dptr, size_t *bytes,
                                CUmodule hmod, const char *name)
{
    CUdeviceptr address = 0;
    size_t size = 0;
    VGPU_CUDA_TRY(vgpu_cached_cuModuleGetGlobal(call, &address, &size, hmod, name));
    return vgpu_memory_add_variable(call, vgpu_id_of(hmod), name,
                                    (struct vgpu_window){address, size}, dptr, bytes);
}

/* The name lasts as long as the function. */
CUresult vgpu_cuFuncGetName(struct vgpu_call *call, const char **name, CUfunction hfunc)
{
    struct vgpu_item *function = vgpu_item_find(VGPU_FUNCTION, vgpu_id_of(hfunc));
    if (!function)
        return hfunc ? CUDA_ERROR_INVALID_HANDLE : CUDA_ERROR_INVALID_VALUE;
    if (!function->code.name) {
        const char *text = NULL;
        VGPU_CUDA_TRY(vgpu_cached_cuFuncGetName(call, &text, hfunc));
        char *copy = strdup(text ? text : ""), *none = NULL;
        if (!copy)
            return CUDA_ERROR_OUT_OF_MEMORY;
        if (!atomic_compare_exchange_strong(&function->code.name, &none, copy))
            free(copy);
    }
    return VGPU_ANSWER(name, function->code.name);
}
