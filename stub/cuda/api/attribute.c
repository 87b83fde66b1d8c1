/* Functions' and kernels' attributes. They come with the kernel info. Libraries set them on
 * hundreds of kernels at their start, which is posted, and again before every launch, which sends
 * nothing. */
#include "proto/stub_bodies.h"
#include "stub/cuda/api/kernel_info.h"
#include "stub/cuda/core/context_state.h"

enum {
    /* It has calls of its own, but is much like an attribute. No driver has one so high. */
    CACHE_PREFERENCE = VGPU_FUNCTION_ATTRIBUTE_MAX - 1,
    SHARED_LIMIT = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
};

static struct {
    pthread_mutex_t lock; /* held while a setting is sent, so that both sides agree on the last */
    atomic_bool is_overridden[VGPU_FAMILY_COUNT]; /* some function has a limit of its own */
} settings = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* A function, or a kernel on one device. */
struct target {
    void *handle;
    bool is_kernel;
    CUdevice device;
};

/* Null unless the stub may answer for it. */
static struct vgpu_kernel_info *find_info(const struct vgpu_call *call, struct target target)
{
    uint64_t id = vgpu_id_of(target.handle), current = call->thread->current;
    const struct vgpu_item *code = vgpu_item_find(VGPU_FUNCTION, id);
    if (!code || vgpu_id_is(id, VGPU_KERNEL) != target.is_kernel || vgpu_process.settings.sync ||
        !vgpu_context_is_sound(current))
        return NULL;
    if (!target.is_kernel)
        return code->base.context == vgpu_home_of(current) ? code->code.infos : NULL;
    return target.device >= 0 && target.device < vgpu_process.device_count
               ? vgpu_kernel_info_known(code, &vgpu_process.devices[target.device])
               : NULL;
}

static bool is_fixed(unsigned attribute)
{
    return attribute < SHARED_LIMIT || attribute == CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET;
}

static bool was_set(const struct vgpu_kernel_info *info, unsigned attribute)
{
    return info->settings.epoch == info->device->host->cache.epoch &&
           info->settings.known >> attribute & 1;
}

/* A preference may not read back as it was given. */
static bool recall(struct vgpu_kernel_info *info, unsigned attribute, int *out)
{
    if (is_fixed(attribute)) {
        *out = info->attributes.values[attribute];
        return info->attributes.answered[attribute];
    }
    pthread_mutex_lock(&settings.lock);
    bool is_set = was_set(info, attribute) &&
                  (attribute == SHARED_LIMIT ||
                   attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
    bool is_known = is_set || (info->attributes.answered[attribute] &&
                               info->attributes_version == vgpu_kernel_info_version(info));
    *out = is_set ? info->settings.values[attribute] : info->attributes.values[attribute];
    pthread_mutex_unlock(&settings.lock);
    return is_known;
}

static bool look_up(struct vgpu_call *call, struct target target, unsigned attribute, int *out)
{
    struct vgpu_kernel_info *info = find_info(call, target);
    if (info && !vgpu_host_is_lost(info->device->host) && recall(info, attribute, out))
        return true;
    vgpuAttributes all = {0};
    CUresult result =
        target.is_kernel
            ? vgpu_cached_vgpuKernelAttributes(call, target.handle, target.device, &all)
            : vgpu_cached_vgpuFunctionAttributes(call, target.handle, &all);
    *out = all.values[attribute];
    return result == CUDA_SUCCESS && all.answered[attribute];
}

/* Where the host has no answer, the question is put by itself, for the driver's own error. */
static CUresult get(struct vgpu_call *call, struct target target, CUfunction_attribute attribute,
                    int *out)
{
    int value;
    if (out && (unsigned)attribute < CU_FUNC_ATTRIBUTE_MAX &&
        look_up(call, target, attribute, &value))
        return VGPU_ANSWER(out, value);
    return target.is_kernel ? vgpu_cached_cuKernelGetAttribute(call, out, attribute, target.handle,
                                                               target.device)
                            : vgpu_cached_cuFuncGetAttribute(call, out, attribute, target.handle);
}

CUresult vgpu_cuFuncGetAttribute(struct vgpu_call *call, int *pi, CUfunction_attribute attrib,
                                 CUfunction hfunc)
{
    return get(call, (struct target){.handle = hfunc}, attrib, pi);
}

CUresult vgpu_cuKernelGetAttribute(struct vgpu_call *call, int *pi, CUfunction_attribute attrib,
                                   CUkernel kernel, CUdevice dev)
{
    return get(call, (struct target){kernel, true, dev}, attrib, pi);
}

/* By the rules that cuda.h gives. */
static bool is_sure(const struct vgpu_kernel_info *info, unsigned attribute, int value)
{
    const int *device = info->device->facts.attributes;
    switch (attribute) {
    case SHARED_LIMIT:
        return value >= 0 &&
               value <= device[CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] -
                            info->attributes.values[CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES];
    case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
        return value >= CU_SHAREDMEM_CARVEOUT_DEFAULT && value <= CU_SHAREDMEM_CARVEOUT_MAX_SHARED;
    case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
        return device[CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH] && (unsigned)value <= 1;
    case CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE:
        return device[CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH] &&
               (unsigned)value <= CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING;
    case CACHE_PREFERENCE:
        return (unsigned)value <= CU_FUNC_CACHE_PREFER_EQUAL;
    default:
        return false;
    }
}

static CUresult send_setting(struct vgpu_call *call, struct target target, unsigned attribute,
                             int value, bool must_wait)
{
    struct vgpu_send send = {.must_wait = must_wait};
    if (attribute == CACHE_PREFERENCE)
        return target.is_kernel ? vgpu_post_cuKernelSetCacheConfig(call, target.handle, value,
                                                                   target.device, send)
                                : vgpu_post_cuFuncSetCacheConfig(call, target.handle, value, send);
    VGPU_CUDA_TRY(target.is_kernel
                      ? vgpu_post_cuKernelSetAttribute(call, attribute, value, target.handle,
                                                       target.device, send)
                      : vgpu_post_cuFuncSetAttribute(call, target.handle, attribute, value, send));
    if (attribute >= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH &&
        attribute <= CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)
        vgpu_sets_clusters = true;
    return CUDA_SUCCESS;
}

/* The rest of the family must ask again, but this handle carries over what it knew. */
static void note_setting(struct vgpu_kernel_info *info, bool is_kernel, unsigned attribute,
                         int value, uint32_t epoch)
{
    struct vgpu_cache *cache = &info->device->host->cache;
    uint32_t before = epoch + cache->settings[info->family];
    uint64_t after = (uint64_t)(before + 1) << 32, proven = info->proven_shared;
    vgpu_cache_note_setting(cache, info->family);
    if (info->settings.epoch != epoch)
        info->settings = (struct vgpu_own_settings){.epoch = epoch};
    info->settings.known |= 1U << attribute;
    info->settings.values[attribute] = value;
    info->attributes_version += info->attributes_version == before;
    info->attributes
        .answered[attribute == CACHE_PREFERENCE ? CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
                                                : attribute] = false;
    bool is_overridden = is_kernel && (settings.is_overridden[info->family] ||
                                       settings.is_overridden[VGPU_ANY_FAMILY]);
    if (attribute == SHARED_LIMIT && !is_overridden)
        info->proven_shared = after | (uint32_t)value;
    else if (attribute != SHARED_LIMIT && proven >> 32 == before)
        info->proven_shared = after | (uint32_t)proven;
}

static CUresult set_described(struct vgpu_call *call, struct target target,
                              struct vgpu_kernel_info *info, unsigned attribute, int value)
{
    if (was_set(info, attribute) && info->settings.values[attribute] == value)
        return vgpu_host_is_lost(info->device->host) ? VGPU_SESSION_LOST : CUDA_SUCCESS;
    uint32_t epoch = info->device->host->cache.epoch;
    VGPU_CUDA_TRY(send_setting(call, target, attribute, value, !is_sure(info, attribute, value)));
    note_setting(info, target.is_kernel, attribute, value, epoch);
    return CUDA_SUCCESS;
}

static CUresult set(struct vgpu_call *call, struct target target, unsigned attribute, int value)
{
    /* The mode changes the function's limits, so nothing that is known of it carries over. */
    bool is_plain =
        attribute <= CACHE_PREFERENCE && attribute != CU_FUNC_ATTRIBUTE_SHARED_MEMORY_MODE;
    struct vgpu_kernel_info *info = is_plain ? find_info(call, target) : NULL;
    if (!target.is_kernel && attribute == SHARED_LIMIT)
        settings.is_overridden[info ? info->family : VGPU_ANY_FAMILY] = true;
    if (!info) {
        VGPU_CUDA_TRY(send_setting(call, target, attribute, value, true));
        vgpu_cache_clear(&vgpu_call_host(call)->cache);
        return CUDA_SUCCESS;
    }
    vgpu_call_disable_cancelling(call);
    pthread_mutex_lock(&settings.lock);
    CUresult result = set_described(call, target, info, attribute, value);
    pthread_mutex_unlock(&settings.lock);
    return result;
}

static unsigned settable(CUfunction_attribute attribute)
{
    return (unsigned)attribute == CACHE_PREFERENCE ? CACHE_PREFERENCE + 1 : attribute;
}

CUresult vgpu_cuFuncSetAttribute(struct vgpu_call *call, CUfunction hfunc,
                                 CUfunction_attribute attrib, int value)
{
    return set(call, (struct target){.handle = hfunc}, settable(attrib), value);
}

CUresult vgpu_cuKernelSetAttribute(struct vgpu_call *call, CUfunction_attribute attrib, int val,
                                   CUkernel kernel, CUdevice dev)
{
    return set(call, (struct target){kernel, true, dev}, settable(attrib), val);
}

CUresult vgpu_cuFuncSetCacheConfig(struct vgpu_call *call, CUfunction hfunc, CUfunc_cache config)
{
    return set(call, (struct target){.handle = hfunc}, CACHE_PREFERENCE, (int)config);
}

CUresult vgpu_cuKernelSetCacheConfig(struct vgpu_call *call, CUkernel kernel, CUfunc_cache config,
                                     CUdevice dev)
{
    return set(call, (struct target){kernel, true, dev}, CACHE_PREFERENCE, (int)config);
}
