#include "stub/cuda/profile.h"

#include <stdlib.h>

#include "proto/stub_callers.h"
#include "stub/cuda/stream.h"

static CUresult describe(struct vgpu_call *call, CUfunction function, CUstream stream,
                         const struct vgpu_device *device, struct vgpu_profile **out)
{
    const vgpuParameter *parameters = NULL;
    unsigned count = 0;
    int threads = 0, shared = 0;
    uint64_t epoch = device->host->cache.epoch;
    VGPU_CUDA_TRY(vgpu_wait_vgpuDescribeFunction(call, function, stream, &parameters, &count,
                                                 &threads, &shared));
    count = parameters ? count : 0;
    struct vgpu_profile *profile = calloc(1, sizeof *profile + count * sizeof *parameters);
    if (!profile)
        return CUDA_ERROR_OUT_OF_MEMORY;
    profile->device = device;
    profile->max_threads = threads;
    profile->proven_shared = epoch << 32 | (uint32_t)shared;
    profile->has_layout = parameters != NULL;
    profile->parameter_count = count;
    for (unsigned i = 0; i < count; i++) {
        profile->parameters[i] = parameters[i];
        size_t end = (size_t)parameters[i].offset + parameters[i].size;
        if (end > profile->argument_bytes)
            profile->argument_bytes = end;
    }
    *out = profile;
    return CUDA_SUCCESS;
}

CUresult vgpu_profile_find(struct vgpu_call *call, CUfunction function, CUstream stream,
                           struct vgpu_profile **out)
{
    struct vgpu_item *context, *item = vgpu_item_find(VGPU_FUNCTION, vgpu_id_of(function));
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    if (!item)
        return CUDA_ERROR_INVALID_HANDLE;
    const struct vgpu_device *device = &vgpu_process.devices[context->context.device];
    for (*out = item->code.profiles; *out; *out = (*out)->next) {
        if ((*out)->device == device)
            return CUDA_SUCCESS;
    }
    VGPU_CUDA_TRY(describe(call, function, stream, device, out));
    while (!atomic_compare_exchange_weak(&item->code.profiles, &(*out)->next, *out)) {
    }
    return CUDA_SUCCESS;
}

static bool is_within(const unsigned sizes[3], const int limits[3])
{
    for (int i = 0; i < 3; i++) {
        if (!sizes[i] || sizes[i] > (unsigned)limits[i])
            return false;
    }
    return true;
}

static uint64_t hash(const struct vgpu_shape *shape, uint32_t epoch)
{
    uint32_t words[sizeof *shape / sizeof(uint32_t)];
    memcpy(words, shape, sizeof words);
    uint64_t mixed = epoch + 1;
    for (size_t i = 0; i < VGPU_COUNT(words); i++) {
        mixed = (mixed ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
        mixed ^= mixed >> 29;
    }
    return mixed | 1;
}

bool vgpu_profile_accepts(struct vgpu_profile *profile, const struct vgpu_shape *shape,
                          uint32_t epoch)
{
    if (shape->needs_trial) {
        uint64_t wanted = hash(shape, epoch);
        for (size_t i = 0; i < VGPU_PROVEN_SHAPES; i++) {
            if (profile->proven_shapes[i] == wanted)
                return true;
        }
        return false;
    }
    const int *limits = profile->device->facts.attributes;
    uint64_t proven = profile->proven_shared;
    return is_within(shape->grid, &limits[CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X]) &&
           is_within(shape->block, &limits[CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X]) &&
           (int64_t)shape->block[0] * shape->block[1] * shape->block[2] <= profile->max_threads &&
           (!shape->shared || (proven >> 32 == epoch && shape->shared <= (uint32_t)proven));
}

void vgpu_profile_learn(struct vgpu_profile *profile, const struct vgpu_shape *shape,
                        uint32_t epoch)
{
    if (shape->needs_trial)
        profile->proven_shapes[profile->next_shape++ % VGPU_PROVEN_SHAPES] = hash(shape, epoch);
    else
        profile->proven_shared = (uint64_t)epoch << 32 | shape->shared;
}

void vgpu_profiles_destroy(struct vgpu_profile *first)
{
    for (struct vgpu_profile *next; first; first = next) {
        next = first->next;
        free(first);
    }
}
