/* Functions' and kernels' attributes. Programs ask for them by the dozen, so they arrive together,
 * and libraries set the same one before every launch, which need not be sent again. */
#include "proto/stub_bodies.h"
#include "stub/cuda/api/kernel_info.h"
#include "stub/cuda/core/object.h"

/* Where the host has no answer, the question is put by itself, for the driver's own error. */
static bool pick(CUresult result, const vgpuAttributes *all, CUfunction_attribute attribute,
                 int *out)
{
    bool is_known = result == CUDA_SUCCESS && out &&
                    (unsigned)attribute < VGPU_FUNCTION_ATTRIBUTE_MAX && all->answered[attribute];
    if (is_known)
        *out = all->values[attribute];
    return is_known;
}

CUresult vgpu_cuFuncGetAttribute(struct vgpu_call *call, int *pi, CUfunction_attribute attrib,
                                 CUfunction hfunc)
{
    vgpuAttributes all = {0};
    if (pick(vgpu_cached_vgpuFunctionAttributes(call, hfunc, &all), &all, attrib, pi))
        return CUDA_SUCCESS;
    return vgpu_cached_cuFuncGetAttribute(call, pi, attrib, hfunc);
}

CUresult vgpu_cuKernelGetAttribute(struct vgpu_call *call, int *pi, CUfunction_attribute attrib,
                                   CUkernel kernel, CUdevice dev)
{
    vgpuAttributes all = {0};
    if (pick(vgpu_cached_vgpuKernelAttributes(call, kernel, dev, &all), &all, attrib, pi))
        return CUDA_SUCCESS;
    return vgpu_cached_cuKernelGetAttribute(call, pi, attrib, kernel, dev);
}

/* Whether the last call that set this attribute seems to have given the same value. Only a digest
 * is kept, and another handle or context may have changed it since, so this only says whether it
 * is worth asking. */
static bool is_repeated(const void *code, CUfunction_attribute attribute, int value)
{
    struct vgpu_item *item = vgpu_item_find(VGPU_FUNCTION, vgpu_id_of(code));
    unsigned index = (unsigned)attribute - CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    bool may_be_fixed = attribute >= CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET &&
                        attribute <= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH;
    /* Where the size was fixed at compile time, setting even the same one is an error. */
    if (!item || index >= VGPU_COUNT(item->code.last_set) || may_be_fixed ||
        vgpu_process.settings.sync)
        return false;
    uint16_t digest = (uint16_t)((uint32_t)value % UINT16_MAX + 1);
    return atomic_exchange(&item->code.last_set[index], digest) == digest;
}

/* A kernel and its functions share the setting, and the stub does not know which those are. */
static CUresult note_setting(CUfunction_attribute attribute, CUresult result)
{
    if (result == CUDA_SUCCESS && attribute >= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH &&
        attribute <= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)
        vgpu_sets_clusters = true;
    return result;
}

CUresult vgpu_cuFuncSetAttribute(struct vgpu_call *call, CUfunction hfunc,
                                 CUfunction_attribute attrib, int value)
{
    int now;
    if (!is_repeated(hfunc, attrib, value) ||
        vgpu_cuFuncGetAttribute(call, &now, attrib, hfunc) != CUDA_SUCCESS || now != value)
        return note_setting(attrib, vgpu_wait_cuFuncSetAttribute(call, hfunc, attrib, value));
    return CUDA_SUCCESS;
}

CUresult vgpu_cuKernelSetAttribute(struct vgpu_call *call, CUfunction_attribute attrib, int val,
                                   CUkernel kernel, CUdevice dev)
{
    int now;
    if (!is_repeated(kernel, attrib, val) ||
        vgpu_cuKernelGetAttribute(call, &now, attrib, kernel, dev) != CUDA_SUCCESS || now != val)
        return note_setting(attrib, vgpu_wait_cuKernelSetAttribute(call, attrib, val, kernel, dev));
    return CUDA_SUCCESS;
}
