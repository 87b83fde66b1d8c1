#include "stub/cuda/api/kernel_info.h"

#include <stdlib.h>

#include "proto/stub_callers.h"
#include "stub/cuda/core/stream_state.h"

atomic_bool vgpu_sets_clusters;

struct vgpu_kernel_info *vgpu_kernel_info_known(const struct vgpu_item *code,
                                                const struct vgpu_device *device)
{
    struct vgpu_kernel_info *info = code->code.infos;
    while (info && info->device != device)
        info = info->next;
    return info;
}

static void take_layout(struct vgpu_kernel_info *info, const vgpuKernelInfo *described)
{
    for (unsigned i = 0; i < info->parameter_count; i++) {
        info->parameters[i] = described->parameters[i];
        size_t end = (size_t)info->parameters[i].offset + info->parameters[i].size;
        if (end > info->argument_bytes)
            info->argument_bytes = end;
    }
}

/* A kernel's description does for its function too, but for the attributes that can be set. */
static struct vgpu_kernel_info *create(struct vgpu_item *code, const struct vgpu_device *device,
                                       const vgpuKernelInfo *described, uint32_t mark, bool is_own)
{
    unsigned count = described->parameters ? described->count : 0;
    struct vgpu_kernel_info *info = calloc(1, sizeof *info + count * sizeof(vgpuParameter));
    if (!info)
        return NULL;
    info->device = device;
    info->family = 1 + described->nameHash % (VGPU_FAMILY_COUNT - 1);
    uint32_t version = vgpu_kernel_info_version(info);
    version -= mark != vgpu_kernel_info_mark(device->host);
    info->max_threads = described->maxThreads;
    info->proven_shared = (uint64_t)version << 32 | (uint32_t)described->maxDynamicShared;
    info->needs_cluster = described->needsCluster;
    info->attributes = described->attributes;
    info->attributes_version = version - !is_own;
    info->has_layout = described->parameters != NULL;
    info->parameter_count = count;
    take_layout(info, described);
    code->code.family = info->family;
    /* All threads must agree on one, since it records the program's settings. */
    pthread_mutex_lock(&vgpu_items.lock);
    struct vgpu_kernel_info *first = vgpu_kernel_info_known(code, device);
    info->next = code->code.infos;
    if (!first)
        code->code.infos = info;
    pthread_mutex_unlock(&vgpu_items.lock);
    if (first)
        free(info);
    return first ? first : info;
}

static struct vgpu_kernel_info *take(struct vgpu_call *call, struct vgpu_item *code,
                                     const struct vgpu_device *device,
                                     const vgpuKernelInfo *described, uint32_t mark)
{
    struct vgpu_kernel_info *info = create(code, device, described, mark, true);
    if (!info || !described->function || !vgpu_id_is(code->base.id, VGPU_KERNEL))
        return info;
    call->message.parent = code->base.id;
    struct vgpu_item *function = vgpu_item_find(
        VGPU_FUNCTION,
        vgpu_id_of(vgpu_unpack_handle(&call->coder, VGPU_FUNCTION, described->function)));
    if (function && create(function, device, described, mark, false))
        info->function = described->function;
    return info;
}

CUresult vgpu_kernel_info_find(struct vgpu_call *call, CUfunction function, CUstream stream,
                               struct vgpu_kernel_info **out)
{
    struct vgpu_item *context, *item = vgpu_item_find(VGPU_FUNCTION, vgpu_id_of(function));
    VGPU_CUDA_TRY(vgpu_stream_context(call, stream, &context));
    if (!item)
        return CUDA_ERROR_INVALID_HANDLE;
    const struct vgpu_device *device = &vgpu_process.devices[context->context.device];
    *out = vgpu_kernel_info_known(item, device);
    if (*out)
        return CUDA_SUCCESS;
    vgpuKernelInfo described = {0};
    uint32_t mark = vgpu_kernel_info_mark(device->host);
    VGPU_CUDA_TRY(vgpu_wait_vgpuDescribeFunction(call, function, stream, &described));
    *out = take(call, item, device, &described, mark);
    return *out ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void vgpu_kernel_info_adopt(struct vgpu_call *call, const void *code,
                            const vgpuKernelInfo *described, uint32_t mark)
{
    struct vgpu_item *item = vgpu_item_find(VGPU_FUNCTION, vgpu_id_of(code));
    uint64_t id = item && item->base.context ? item->base.context : call->thread->current;
    const struct vgpu_item *context = vgpu_item_find(VGPU_CONTEXT, id);
    if (!item || !context || !described->maxThreads)
        return;
    const struct vgpu_device *device = &vgpu_process.devices[context->context.device];
    if (!vgpu_kernel_info_known(item, device))
        take(call, item, device, described, mark);
}

static bool is_within(const unsigned sizes[3], const int limits[3])
{
    for (int i = 0; i < 3; i++) {
        if (!sizes[i] || sizes[i] > (unsigned)limits[i])
            return false;
    }
    return true;
}

static bool is_multiple(const unsigned grid[3], const unsigned cluster[3])
{
    for (int i = 0; i < 3; i++) {
        if (!cluster[i] || grid[i] % cluster[i])
            return false;
    }
    return true;
}

static bool is_absent(const unsigned cluster[3])
{
    return !(cluster[0] | cluster[1] | cluster[2]);
}

/* All that clusters ask of a grid is that they divide it, so one validation does for every such
 * grid. */
static bool grid_is_sure(const struct vgpu_kernel_info *info, const struct vgpu_shape *shape)
{
    const int *limits = info->device->facts.attributes;
    return !shape->cooperative &&
           is_within(shape->grid, &limits[CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X]) &&
           (is_absent(shape->cluster) || is_multiple(shape->grid, shape->cluster)) &&
           (is_absent(shape->preferred_cluster) ||
            is_multiple(shape->grid, shape->preferred_cluster));
}

uint64_t vgpu_shape_hash(const struct vgpu_shape *shape, uint64_t seed)
{
    uint32_t words[sizeof *shape / sizeof(uint32_t)];
    memcpy(words, shape, sizeof words);
    uint64_t mixed = seed * UINT64_C(0x9e3779b97f4a7c15);
    for (size_t i = 0; i < VGPU_COUNT(words); i++) {
        mixed = (mixed ^ words[i]) * UINT64_C(0x9e3779b97f4a7c15);
        mixed ^= mixed >> 29;
    }
    return mixed | 1;
}

static uint64_t hash(const struct vgpu_kernel_info *info, struct vgpu_shape shape, uint32_t version)
{
    bool is_any_grid = grid_is_sure(info, &shape);
    if (is_any_grid)
        memset(shape.grid, 0, sizeof shape.grid);
    return vgpu_shape_hash(&shape, ((uint64_t)version + 1) << 1 | is_any_grid);
}

bool vgpu_kernel_info_accepts(struct vgpu_kernel_info *info, const struct vgpu_shape *shape,
                              uint32_t version)
{
    if (shape->needs_validation) {
        uint64_t wanted = hash(info, *shape, version);
        for (size_t i = 0; i < VGPU_PROVEN_SHAPES; i++) {
            if (info->proven_shapes[i] == wanted)
                return true;
        }
        return false;
    }
    const int *limits = info->device->facts.attributes;
    uint64_t proven = info->proven_shared;
    return is_within(shape->grid, &limits[CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X]) &&
           is_within(shape->block, &limits[CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X]) &&
           (int64_t)shape->block[0] * shape->block[1] * shape->block[2] <= info->max_threads &&
           (!shape->shared || (proven >> 32 == version && shape->shared <= (uint32_t)proven));
}

void vgpu_kernel_info_learn(struct vgpu_kernel_info *info, const struct vgpu_shape *shape,
                            uint32_t version)
{
    if (shape->needs_validation)
        info->proven_shapes[info->next_shape++ % VGPU_PROVEN_SHAPES] = hash(info, *shape, version);
    else
        info->proven_shared = (uint64_t)version << 32 | shape->shared;
}

void vgpu_kernel_infos_destroy(struct vgpu_kernel_info *first)
{
    for (struct vgpu_kernel_info *next; first; first = next) {
        next = first->next;
        free(first);
    }
}
